import pytest

from tuskmate.memory.extraction.people import MemberList
from tuskmate.memory.extraction.subjects import extract_subject
from tuskmate.storage.models.directory import Person
from tuskmate.text.normalization import normalize_text

SPEAKER = Person(name="me")
MEMBERS = MemberList(
    None, [Person(name=name) for name in ("Mia Chen", "Tom", "Will", "李明", "小王（后端）")]
)


@pytest.mark.parametrize(
    ("text", "assignee"),
    [
        ("ＭＩＡ, please send the report", "Mia Chen"),
        ("I’ll send the report to Tom", "me"),
        ("Tom, I'll send the report", "me"),
        ("Tom please send the report and I'll review it", "Tom"),
        ("I will send it tomorrow", "me"),
        ("Tom is handing billing over to Mia", "Mia Chen"),
        ("someone should send the report to Tom", None),
        ("我明天把报告发给小李", "me"),
        ("小王帮我改一下配置", "小王（后端）"),
        ("我们让老李来写文档", "李明"),
        ("这个交给我", "me"),
    ],
)
def test_find_assignees_resolves_names_and_first_person(text, assignee):
    assert [person.name for person in MEMBERS.find_assignees(text, speaker=SPEAKER)] == (
        [assignee] if assignee else []
    )


@pytest.mark.parametrize(
    ("statement", "subject"),
    [
        ("From now on, Mia owns the payments module.", "payments module"),
        ("Mia is taking over billing from Tom", "billing"),
        ("Heads up: I'm the new maintainer of the iOS app", "ios app"),
        ("Tom is responsible for CI starting next week", "ci"),
        ("支付模块以后由李明负责", "支付模块"),
        ("从下周起小王接手订单服务，有问题找他", "订单服务"),
        ("权限管理的负责人是李明", "权限管理"),
        ("监控告警这块以后我来负责", "监控告警"),
    ],
)
def test_extract_subject_removes_people_and_filler_phrases(statement, subject):
    assert (
        extract_subject(normalize_text(statement), MEMBERS.find_references(normalize_text(statement)))
        == subject
    )
