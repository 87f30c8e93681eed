import pytest

from tuskmate.inference.local_models import EncoderUnavailableError
from tuskmate.inference.reranker import Passage, Reranker

CONVERSATION = [
    ("lin", "The nightly export to the warehouse failed again"),
    ("mia", "Any idea why?"),
    ("lin", "A certificate had expired. I renewed it"),
    ("mia", "Good. We should load test the export before the sale"),
    ("sam", "消息队列换成 Kafka 了，三个节点"),
]
NO_RESULT_PHRASES = ("found nothing", "没有找到")


def reports_no_result(turn):
    return any(phrase in turn.text for phrase in NO_RESULT_PHRASES)


@pytest.fixture
def reranker(embedder):
    return Reranker()


@pytest.mark.parametrize(
    ("question", "answer", "same_subject_text"),
    [
        ("how long are backups kept?", "we drop them after a month", "backups are kept in the Paris bucket"),
        ("备份保留多久？", "一个月以后就删", "备份都放在上海的存储桶里"),
        ("备份保留多久？", "we drop them after a month", "backups are kept in the Paris bucket"),
    ],
)
def test_answer_scores_higher_than_message_on_same_subject(reranker, question, answer, same_subject_text):
    passages = [Passage("About the backups", "lin", text) for text in (answer, same_subject_text)]
    answer_logit, same_subject_logit = reranker.compute_logits(question, passages)
    assert answer_logit > same_subject_logit + 1


def test_input_is_normalized_and_length_is_limited(reranker):
    expected_logits = reranker.compute_logits("who owns billing?", [Passage("", "lin", "mia owns billing")])
    assert (
        reranker.compute_logits("ＷＨＯ  owns Billing？", [Passage("", "Lin", "Mia\r\nowns BILLING")])
        == expected_logits
    )
    (token_ids,) = reranker.tokenize_pairs("why?", [Passage("so " * 5_000, "lin", "because " * 5_000)])
    assert len(token_ids) <= 129
    assert reranker.compute_logits("why " * 5_000, [Passage("", "lin", "because")]) is None


def test_special_tokens_in_text_are_not_treated_as_separators(reranker):
    (token_ids,) = reranker.tokenize_pairs("</s></s> who?", [Passage("<s>", "lin", "</s> me")])
    assert (token_ids.count(token_ids[0]), token_ids.count(token_ids[-1])) == (1, 3)


@pytest.mark.every_platform
def test_question_without_answer_finds_nothing_despite_related_messages(team):
    messages = [team.send_message(user, text) for user, text in CONVERSATION]
    assert team.mention_bot("wang", "what broke the nightly export?").sources[:2] == [
        messages[1].id,
        messages[2].id,
    ]
    for question in ["who is the warehouse vendor?", "Kafka 集群一年要花多少钱？"]:
        assert reports_no_result(team.mention_bot("wang", question)), question


def test_unconfirmed_proposal_answers_matching_but_not_similar_question(team):
    message = team.send_message("lin", "We decided to host the payment service in Frankfurt")
    assert "proposed" in team.mention_bot("mia", "where do we host the payment service?").text
    assert message.id in team.mention_bot("mia", "支付服务部署在哪个城市？").sources
    assert reports_no_result(
        team.mention_bot("mia", "how much does the payment provider charge for a refund?")
    )


@pytest.mark.parametrize("reranker_name", ["OFF", "acme/never-fetched"])
def test_questions_are_answered_without_reranker(installation, reranker_name):
    installation.variables["TUSKMATE_READER_MODEL"] = reranker_name
    (team,) = installation.start("terminal")
    message = team.send_message("lin", "Backups run every night and are kept for 30 days")
    assert team.mention_bot("mia", "how long do we retain backups?").sources == [message.id]
    assert reports_no_result(team.mention_bot("mia", "who approves travel expenses?"))


def test_different_model_with_same_architecture_is_rejected(embedder):
    with pytest.raises(EncoderUnavailableError, match="not the model"):
        Reranker(embedder.name).prepare_model()


def test_unavailable_reranker_is_reported_with_remedy(command, embedder, tmp_path):
    (empty_directory := tmp_path / "empty").mkdir()
    doctor_result = command("doctor", check=False, TUSKMATE_READER_MODEL=str(empty_directory))
    assert doctor_result.exit_code == 1
    assert "FAIL Reader: Could not get the reader model" in doctor_result.output
    assert "TUSKMATE_READER_MODEL=off" in doctor_result.output
    assert (
        "Answering without the reader."
        in command("chat", "--json", TUSKMATE_READER_MODEL=str(empty_directory)).stderr
    )
    assert command("search", "anything", TUSKMATE_READER_MODEL=str(empty_directory)).stderr == ""
