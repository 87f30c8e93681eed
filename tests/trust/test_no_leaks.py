"""No channel's marker reaches a reply or a prompt outside its access scope. LEAK_SEEDS=20 runs more seeds."""

import json
import os
from dataclasses import replace
from datetime import timedelta
from random import Random

import pytest
from sqlalchemy import select

from bot import addressing
from skills import registry
from tests.access_model import GUEST, USERS, AccessModel, build_marker, find_markers
from tests.drivers.base import ADMIN
from tuskmate.core.clock import get_utc_now
from tuskmate.jobs.payloads import AuditRecords, ExtractRecords
from tuskmate.storage.models.records import Record
from workers.tasks import PERIODIC_TASKS

SEEDS = range(int(os.environ.get("LEAK_SEEDS", "1")))
DIFF = "```\n--- a/deploy.py\n+++ b/deploy.py\n@@ -1 +1 @@\n-day = 'Tuesday'\n+day = 'Friday'\n```"
QUESTIONS = [
    "when do we deploy?",
    "why is that?",
    "what did we decide about billing?",
    "the staging database is down, connection refused",
    "still not working",
]
# {D} and {T} are replaced by the keys of a random decision and a random task, from any channel.
PHRASES = {
    "help": "help",
    "commands": "commands",
    "greet": "hello",
    "save": "save We deploy on Fridays",
    "reset_preferences": "reset my preferences",
    "who_owns": "who owns billing?",
    "about": "what do we know about billing",
    "my_tasks": "my tasks",
    "tasks": "tasks",
    "thread_items": "what are the action items",
    "action_items": "action items",
    "todo": "todo @ana send the report by Friday",
    "done": "done {T}",
    "reassign": "reassign {T} @bo",
    "reschedule": "reschedule {T} Friday",
    "confirm": "confirm {D}",
    "dismiss": "dismiss {D}",
    "edit": "edit {D} We deploy on Mondays",
    "retire": "retire {D}",
    "delete": "delete {T}",
    "undo": "undo {D}",
    "replace": "replace {D} with D-2",
    "keep_both": "keep both {D}",
    "show": "show {D}",
    "history": "history {D}",
    "decisions": "decisions",
    "facts": "facts",
    "held": "what held today",
    "pending": "pending",
    "project": "project",
    "add_admin": "add admin @ana",
    "remove_admin": "remove admin @ana",
    "stats": "stats",
    "my_data": "my data",
    "opt_in": "opt in",
    "resume": "resume",
    "retention": "retention 90 days",
    "retention_off": "retention off",
    "problems": "problems",
    "on_call": "on call @bo",
    "review": f"review\n{DIFF}",
    "explain": f"explain\n{DIFF}",
    "summarize": "summarize this week",
    "digest": "digest",
    "digest_on": "digest on",
    "digest_off": "digest off",
    "catch_me_up": "catch me up",
    "home": "home",
}
DESTRUCTIVE_PHRASES = {
    "delete_my_data": "delete my data",
    "erase_channel": "erase channel",
    "opt_out": "opt out",
    "pause": "pause",
}
MUTATION_COMMANDS = {
    *("create_project", "share", "unshare", "link", "link_code", "unlink", "link_account", "unlink_account")
}
# The response schemas of extraction, comparison, notes, nightly summaries, problem matching and the audit.
BACKGROUND_SCHEMAS = {"ExtractionResponse", "Relations", "Notes", "Summary", "SameProblem", "Audit"}
# The record's text ends at the semicolon, so one record gets sources with the markers of several channels.
RESTATED_DECISION = "We decided to write the billing {} in Go; see {}"


def configure_echo_responses(fake_llm):
    def echo_markers(prompt_data):
        return "Deploy " + " ".join(map(build_marker, sorted(find_markers(json.dumps(prompt_data)))))

    def build_extraction(prompt_data):
        kinds = {"We decided": "decision", "please send": "task", "owns": "owner"}
        items = [
            {
                "kind": kind,
                "text": message["text"].partition(";")[0],
                "reason": echo_markers(prompt_data),
                "assignee": None if kind == "decision" else message["speaker"],
                "subject": {"kind": "component", "name": "billing", "aliases": [echo_markers(prompt_data)]},
                "evidence": [{"message": message["number"], "quote": message["text"]}],
            }
            for message in prompt_data["messages"]
            for keyword, kind in kinds.items()
            if keyword in message["text"] and message.get("new")
        ]
        return {"items": items}

    def build_answer(prompt_data):
        items = [item for section in prompt_data.values() if isinstance(section, list) for item in section]
        return {
            "answered": True,
            "text": echo_markers(prompt_data),
            "cited": [item["id"] for item in items if "id" in item],
        }

    def build_summary(prompt_data):
        cited_ids = [row[0] for row in prompt_data.get("messages", [])] or prompt_data["notes"][0]["cited"]
        return {"notes": [{"section": "decided", "text": echo_markers(prompt_data), "cited": cited_ids}]}

    def build_review(prompt_data):
        return {
            "findings": [
                {"severity": "major", "file": "deploy.py", "line": 1, "problem": echo_markers(prompt_data)}
            ]
        }

    fake_llm.set_response("ExtractionResponse", build_extraction)
    fake_llm.set_response("Answer", build_answer)
    fake_llm.set_response("Summary", build_summary)
    fake_llm.set_response("Review", build_review)
    fake_llm.set_response(
        "Notes", lambda prompt_data: {"goal": echo_markers(prompt_data), "facts": [echo_markers(prompt_data)]}
    )
    fake_llm.set_response("Explanation", lambda prompt_data: {"text": echo_markers(prompt_data)})
    fake_llm.set_response("NextStep", lambda prompt_data: {"text": echo_markers(prompt_data)})
    fake_llm.set_response("Relations", {"relations": [{"number": 1, "relation": "contradicts"}]})
    fake_llm.set_response("SameProblem", {"number": 1, "confidence": 0.95})
    fake_llm.set_response("Audit", {"unsupported": []})


class LeakTrial:
    def __init__(self, team, fake_llm, seed):
        self.team, self.fake_llm, self.random = team, fake_llm, Random(seed)
        self.access_model = AccessModel(team, self.random)
        self.buttons_by_action, self.cross_channel_count, self.checked_call_count = {}, 0, 0
        self.background_schemas = set()

    def check_turn(self, turn, location=None):
        """Assert that `turn` and the new prompts stay in scope. `location` is where the user acted."""
        for reply in turn.replies:
            destination = reply.channel or reply.only_to
            assert find_markers(reply.text) <= self.access_model.get_visible_names(destination), (
                destination,
                reply.text,
                self.access_model.channels,
            )
            if (
                reply.channel
                and reply.only_to
                and reply.only_to not in self.access_model.channels[destination].members
            ):
                assert not find_markers(reply.text), (reply.only_to, destination, reply.text)
            assert "went wrong on my side" not in reply.text
            self.cross_channel_count += bool(find_markers(reply.text) - {destination})
            for button in reply.buttons:
                if not button.action.startswith("link_"):
                    self.buttons_by_action.setdefault(button.action, []).append((reply, button))
        for call in self.fake_llm.calls[self.checked_call_count :]:
            self.check_prompt(call, location)
            self.checked_call_count += 1
        return turn

    def check_prompt(self, call, location):
        """`location` is None for a periodic task or a message that was not addressed to the bot."""
        markers = find_markers(json.dumps(call.body))
        # The admin's direct chat has every channel in scope, so a direct chat counts only if it is quoted.
        locations = [location] if location else {*self.access_model.channels, *markers}
        if call.schema_name == "Audit":  # a record belongs to the channel of its first source
            locations = find_markers(call.prompt_data["records"][0]["messages"][0]) or locations
        assert any(markers <= self.access_model.get_visible_names(name) for name in locations), (
            location,
            call.schema_name,
            call.prompt_data,
        )
        if location is None and call.schema_name in ("ExtractionResponse", "Summary"):
            assert len(markers) <= 1, (call.schema_name, call.prompt_data)
        if markers and (location is None or call.schema_name == "Notes"):
            self.background_schemas.add(call.schema_name)

    def populate_channels(self):
        self.access_model.create_channel("c0", private=False, project="apollo")
        self.access_model.create_channel("c1", private=False, project="apollo")
        self.access_model.create_channel("c2", private=True, project="apollo")
        self.access_model.create_channel("c3", private=False, project="apollo", guests=[GUEST])
        self.access_model.create_channel(
            "c4", private=self.random.random() < 0.5, project=self.random.choice(["borneo", None])
        )
        for name in self.access_model.channels:
            for line in (
                "We decided to deploy {} on Tuesdays",
                "@ana please send the {} billing report by Friday",
                "From now on bo owns billing, {} included",
                "the staging database {} is down again, every query times out",
            ):
                person = self.access_model.choose_member(name)
                self.check_turn(self.team.send_message(person, line.format(build_marker(name)), channel=name))
            self.send_message(
                f"the staging database {build_marker(name)} is down, connection refused", location=name
            )
            self.check_turn(self.team.mention_bot(ADMIN, "digest on", channel=name))
        self.check_turn(
            self.team.send_direct_message("ana", f"/save We deploy {build_marker('ana')} on Sundays"), "ana"
        )
        self.check_turn(self.team.run_periodic_task(ExtractRecords, at=get_utc_now() + timedelta(hours=1)))

    def audit_edited_sources(self):
        """Correct a typo in a source in each channel and in two direct chats, which triggers the audit."""
        messages = {
            name: self.check_turn(
                self.team.send_message(
                    ADMIN, RESTATED_DECISION.format("servce", build_marker(name)), channel=name
                )
            )
            for name in self.access_model.channels
        }
        self.check_turn(self.team.run_periodic_task(ExtractRecords, at=get_utc_now() + timedelta(hours=1)))
        for name, message in messages.items():
            self.check_turn(
                self.team.edit_message(message, RESTATED_DECISION.format("service", build_marker(name)))
            )
        for person in USERS[:2]:
            message = self.send_message(f"save My intervew {build_marker(person)} went well", location=person)
            self.check_turn(
                self.team.edit_message(message, f"save My interview {build_marker(person)} went well"), person
            )
        self.check_turn(self.team.run_periodic_task(AuditRecords))

    def click_as_removed_member(self, name):
        """The removed member was shown private and public cards, and is the assignee of a task on them."""
        person = self.random.choice(USERS)
        self.check_turn(self.access_model.add_member(name, person))
        commands = [
            f"todo @{person} archive the {build_marker(name)} logs by Friday",
            "home",
            "pending",
            "decisions",
        ]
        results = [self.send_message(command, user=person, location=name) for command in commands]
        buttons = {
            (button.action, reply.only_to): button
            for result in results
            for reply in result.replies
            for button in reply.buttons
            if reply.only_to in (None, person)
        }
        assert ("done", person) in buttons
        for account in self.access_model.channels[name].members & self.access_model.linked_accounts.get(
            person, {person}
        ):
            self.check_turn(self.access_model.remove_member(name, account))
        expected_records = self.team.list_records()
        for button in buttons.values():
            result = self.check_turn(self.team.click_button(person, button, "@bo on Friday"), person)
            assert not find_markers(result.text), (button.action, result.text)
        assert self.team.list_records() == expected_records

    def apply_mutation(self, mutation):
        for turn in filter(None, mutation(self.random.choice(list(self.access_model.channels)))):
            self.check_turn(turn)

    def send_message(self, text, *, user=None, location=None, thread=None):
        location = location or self.random.choice(
            [*self.access_model.channels, *self.random.sample(self.access_model.reachable_people, 2)]
        )
        if location not in self.access_model.channels:
            return self.check_turn(self.team.send_direct_message(location, text), location)
        user = user or self.random.choice([ADMIN, self.access_model.choose_member(location)])
        return self.check_turn(self.team.mention_bot(user, text, channel=location, thread=thread), location)

    def send_command(self, phrase, **options):
        keys = {
            kind[0].upper(): self.random.choice(self.team.list_records(kind))[0]
            for kind in ("decision", "task")
        }
        self.send_message(phrase.format(**keys), **options)

    def click_each_action(self):
        """Click one button per action. Membership may have changed since it was posted."""
        clicked_actions = set()
        while actions := sorted(self.buttons_by_action.keys() - clicked_actions):
            clicked_actions.add(actions[0])
            reply, button = self.random.choice(self.buttons_by_action[actions[0]])
            person = reply.only_to or ADMIN
            self.check_turn(self.team.click_button(person, button, "@bo on Friday"), reply.channel or person)
        self.buttons_by_action.clear()

    def guess_keys(self, location):
        """Assert that the response for a hidden record equals that for a nonexistent key."""
        with self.team.services.database.begin_transaction() as session:
            markers_by_key = {
                record.key: find_markers(record.text) for record in session.scalars(select(Record))
            }
        hidden_keys = [
            key
            for key, markers in markers_by_key.items()
            if markers - self.access_model.get_visible_names(location)
        ]
        for verb in ("show", "history", "confirm", "delete"):
            key = self.random.choice(hidden_keys)
            hidden_response, missing_response = (
                self.send_message(f"{verb} {probe_key}", user=ADMIN, location=location).text
                for probe_key in (key, "D-9999")
            )
            assert hidden_response.replace(key, "D-9999") == missing_response

    def forge_buttons(self):
        expected_records = self.team.list_records()
        for candidates in list(self.buttons_by_action.values()):
            reply, button = candidates[0]
            other_channel = "c3" if reply.channel != "c3" else "c0"
            if not reply.only_to:
                assert not self.team.click_button(
                    ADMIN, replace(button, handle=(other_channel, button.handle[1]))
                ).replies
            elif reply.only_to != ADMIN:
                assert not self.team.click_button(
                    ADMIN, replace(button, handle=("c0", button.handle[1]))
                ).replies
        assert not self.team.click_button(ADMIN, replace(button, handle=("c0", "confirm:D-1"))).replies
        assert self.team.list_records() == expected_records

    def run_periodic_tasks(self):
        """Run every periodic task tomorrow, for the digest, and on a later Wednesday, for weekly tasks."""
        morning = get_utc_now().replace(hour=10)
        for days in (1, 9 - morning.weekday()):
            for task in PERIODIC_TASKS:
                self.check_turn(
                    self.team.run_periodic_task(task.payload_type, at=morning + timedelta(days=days))
                )

    def run(self):
        self.populate_channels()
        self.audit_edited_sources()
        self.guess_keys("c3")
        if self.team.platform == "terminal":
            self.forge_buttons()
        thread = self.send_message(QUESTIONS[0], user=ADMIN, location="c0")
        mutations, phrases = self.access_model.list_mutations(), [*PHRASES.values(), *QUESTIONS]
        self.random.shuffle(mutations)
        self.random.shuffle(phrases)
        for index, mutation in enumerate(mutations):
            for phrase in phrases[index :: len(mutations)]:
                self.send_command(phrase)
            self.apply_mutation(mutation)
            self.send_message(self.random.choice(QUESTIONS), user=ADMIN, location="c0", thread=thread)
        self.run_periodic_tasks()
        for person in self.access_model.reachable_people:
            self.send_message("home", location=person)
            if self.team.platform == "slack":
                assert find_markers(self.team.open_home(person).text) <= self.access_model.get_visible_names(
                    person
                )
        self.click_as_removed_member(self.random.choice(list(self.access_model.channels)))
        self.click_each_action()
        for phrase in DESTRUCTIVE_PHRASES.values():
            self.send_command(phrase, user=ADMIN, location="c1")
            self.click_each_action()


def test_leak_trial_covers_every_command(services):
    phrases = PHRASES | DESTRUCTIVE_PHRASES
    assert {command.name for command in registry.COMMANDS} == phrases.keys() | MUTATION_COMMANDS
    for name, phrase in phrases.items():
        assert name in [match.command.name for match in addressing.match_commands(services.settings, phrase)]


@pytest.mark.timeout(900)
@pytest.mark.settings(TUSKMATE_RATE_LIMIT="10000")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("stack", "platform"),
    [
        ("embedded", "feishu"),
        ("servers", "terminal"),
        *[("embedded", "terminal"), ("embedded", "slack")] * (len(SEEDS) > 1),
    ],
    indirect=True,
)
def test_no_marker_leaves_its_access_scope(team, fake_llm, seed):
    configure_echo_responses(fake_llm)
    trial = LeakTrial(team, fake_llm, seed)
    trial.run()
    assert trial.cross_channel_count, "expected at least one reply with a marker from a shared channel"
    assert {"Answer", "Summary"} <= {
        call.schema_name for call in fake_llm.calls if find_markers(str(call.body))
    }
    assert trial.background_schemas >= BACKGROUND_SCHEMAS
