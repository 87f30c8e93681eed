"""Fake LLM responses for test_week.py. Extraction returns a fixed record per keyword, or nothing."""

RECORDS_BY_KEYWORD = {
    "定了，登录态": {
        "kind": "decision",
        "text": "登录态用 Redis session",
        "reason": "要能强制下线",
        "rejected": ["JWT"],
        "things": [{"kind": "component", "name": "登录态", "aliases": ["login", "login sessions"]}],
    },
    "登录模块以后由": {
        "kind": "owner",
        "text": "登录模块由小王负责",
        "assignee": "小王",
        "subject": {"kind": "component", "name": "登录模块", "aliases": ["login"]},
    },
    "支付模块以后由": {
        "kind": "owner",
        "text": "支付模块由 mia 负责",
        "assignee": "mia",
        "subject": {"kind": "component", "name": "支付模块", "aliases": ["payments"]},
    },
    "owns payments": {
        "kind": "owner",
        "text": "sam owns payments",
        "assignee": "sam",
        "subject": {"kind": "component", "name": "payments"},
    },
    "owns the database": {
        "kind": "owner",
        "text": "sam owns the database",
        "assignee": "sam",
        "subject": {"kind": "component", "name": "database"},
    },
    "压测报告": {"kind": "task", "text": "发出登录的压测报告", "assignee": "小王", "deadline": "下周三前"},
    "接口文档": {"kind": "task", "text": "补接口文档", "assignee": "王伟", "deadline": "周五前"},
    "dropping Redis": {"kind": "decision", "text": "We are dropping Redis everywhere"},
    "changelog": {"kind": "decision", "text": "Every release gets a changelog"},
    "Zanzibar": {"kind": "decision", "text": "Invoices go through Zanzibar"},
}


def configure_responses(fake_llm):
    fake_llm.set_response(
        "Extracted", {"decision": "Sessions in Redis", "quote": "We will keep sessions in Redis"}
    )
    fake_llm.set_response("ExtractionResponse", _extract_records)
    fake_llm.set_response("Relations", _build_relations)
    fake_llm.set_response("Answer", _build_answer)
    fake_llm.set_response("Summary", _build_summary)
    fake_llm.set_response("Notes", {})
    fake_llm.set_response("SameProblem", {"number": 1, "confidence": 0.9})
    fake_llm.set_response("NextStep", lambda _: {"text": f"Check number {len(fake_llm.calls)}."})
    review_finding = {
        "severity": "major",
        "file": "web/login.ts",
        "line": 11,
        "problem": "Puts a JWT in the web client",
    }
    fake_llm.set_response(
        "Review",
        lambda prompt_data: {"findings": [review_finding | {"breaks": next(iter(prompt_data["decisions"]))}]},
    )


def _extract_records(prompt_data):
    new_messages = [message for message in prompt_data["messages"] if message.get("new")]
    items = [
        record | {"evidence": [{"message": message["number"], "quote": message["text"]}]}
        for message in new_messages
        for keyword, record in RECORDS_BY_KEYWORD.items()
        if keyword in message["text"]
    ]
    return {"items": items}


def _build_relations(prompt_data):
    def get_relation(earlier_text):
        if "dropping Redis" in str({**prompt_data, "earlier": ""}) and "登录态" in earlier_text:
            return "contradicts"
        return "replaces" if "payments" in earlier_text and "支付" in str(prompt_data) else "unrelated"

    return {
        "relations": [
            {"number": record["number"], "relation": get_relation(record["text"])}
            for record in prompt_data["earlier"]
        ]
    }


def _build_answer(prompt_data):
    top_items = [*prompt_data.get("records", []), *prompt_data.get("messages", [])][:1]
    if "Kafka" in prompt_data["question"] or not top_items:
        return {"answered": False}
    return {"answered": True, "text": "Here is what the team said.", "cited": [top_items[0]["id"]]}


def _build_summary(prompt_data):
    if "notes" in prompt_data:
        return {"notes": list({note["section"]: note for note in prompt_data["notes"]}.values())}
    first_number = prompt_data["messages"][0][0]
    sections = ("decided", "disputed", "assigned", "open")
    return {
        "notes": [{"section": name, "text": f"What was {name}", "cited": [first_number]} for name in sections]
    }
