"""The registry of commands and their aliases, button actions, listeners and periodic tasks."""

from datetime import timedelta
from functools import cache

from skills import help, proposals, reminders, usage
from skills.matcher import Action, Command, CommandMatcher, Listener, MutatingCommand, PeriodicTask
from skills.privacy import consent, erasure, retention, user_data
from skills.problems import on_call, reporting, resolution
from skills.projects import administration, linking
from skills.records import actions, commands, decisions, pending, record_history, save
from skills.records.commands import build_command_handler
from skills.review.explain import explain_code
from skills.review.review import review_diff
from skills.search import feedback, knowledge, preferences, state_updates
from skills.summaries import digest, home, nightly, summarize
from skills.tasks import action_items, tasks
from tuskmate.jobs.payloads import (
    ApplyRetention,
    ArchiveExpiredRecords,
    AuditRecords,
    DeleteExpiredCodes,
    DeleteOutdatedSummaries,
    EraseAnsweredRequests,
    ExtractRecords,
    RunErasureRequests,
    SendBudgetWarnings,
    SendDigests,
    SendOverdueReminders,
    SendRestateRequests,
    SendReviewReminders,
    UpdateConversationStates,
    WriteSummaries,
)
from tuskmate.memory.erasure import transient_requests
from tuskmate.memory.erasure.retention import apply_retention
from tuskmate.memory.problems import detection
from tuskmate.memory.records import audit, expiration

# A message to the bot that matches none of these goes to `skills.search.conversation`.
COMMANDS = [
    # Help and conversation
    Command("help", help.show_help, "help | what can you do | 帮助 | 你能做什么"),
    Command("commands", help.show_commands, "commands | help all | 命令 | 全部命令"),
    Command("greet", help.show_help, "hi | hello | hey | who are you | 你好 | 您好 | 在吗 | 你是谁"),
    MutatingCommand(
        "reset_preferences",
        preferences.reset_preferences,
        "reset my preferences | reset preferences | forget my preferences | 重置偏好 | 重置我的偏好",
    ),
    # The ledger
    Command("save", save.save_record, "save … | 保存:… | 记录:… | 记一下 …"),
    MutatingCommand(
        "confirm", build_command_handler(actions.confirm_record), "confirm … | approve … | 确认 …"
    ),
    MutatingCommand(
        "dismiss", build_command_handler(actions.dismiss_record), "dismiss … | reject … | 忽略 … | 驳回 …"
    ),
    Command("edit", commands.edit_record, "edit … | 编辑 … | 修改 …"),
    MutatingCommand(
        "retire",
        build_command_handler(actions.retire_record),
        "retire … | archive … | 废止 … | 作废 … | 归档 …",
    ),
    MutatingCommand("delete", build_command_handler(actions.delete_record), "delete … | 删除 … | 删掉 …"),
    MutatingCommand("undo", commands.undo_change, "undo … | 撤销 …"),
    MutatingCommand(
        "replace",
        commands.supersede_record,
        "replace … | 取代 … | 替换 … | 把 … | …replaces… | …取代… | …替换…",
    ),
    MutatingCommand("keep_both", build_command_handler(actions.keep_both), "keep both … | 都保留 …"),
    Command("show", record_history.show_record, "show … | 查看 … | 显示 …"),
    Command(
        "history",
        record_history.show_history,
        "history … | history of … | show history of … | … history | 历史 … | …的历史 | …历史 | …的历史记录",
    ),
    Command(
        "decisions",
        decisions.show_decisions,
        "decisions … | list decisions … | show decisions … | all decisions"
        " | 决策 … | 决策列表 … | 所有决策 | 有哪些决策",
    ),
    Command("facts", decisions.show_facts, "facts | list facts | 事实 | 事实列表"),
    Command(
        "held", decisions.show_decisions_as_of, "what held … | what was in force … | what was the plan …"
    ),
    Command("held", decisions.show_decisions_at_time, "…是什么 | …是啥 | …是怎么定的"),
    Command(
        "pending",
        pending.show_pending_records,
        "pending | proposals | what's pending | review list | 待确认 | 待确认列表",
    ),
    # Owners and tasks
    Command(
        "who_owns",
        knowledge.show_owners,
        "who owns … | who maintains … | who is responsible for … | who's responsible for … "
        "| who is in charge of … | who's in charge of … | who is the owner of … | who's the owner of … "
        "| owner of … | 谁负责 … | 谁在负责 … | 谁管 … | … 谁负责 | … 谁负责的 | … 谁在负责 | … 谁来负责 "
        "| … 归谁管 | … 归谁负责 | … 谁管 | … 的负责人是谁 | … 负责人是谁",
    ),
    Command(
        "about",
        knowledge.show_subject,
        "what do we know about … | what do you know about … | 关于 … 我们知道什么 | 关于 … 我们知道些什么 "
        "| 关于 … 你知道什么 | 关于 … 有哪些记录 | 我们对 … 了解多少",
    ),
    Command(
        "my_tasks",
        tasks.show_own_tasks,
        "my tasks | my todos | my action items | show my tasks | list my tasks | what are my tasks "
        "| what do i need to do | what do i have to do | what's on my plate | 我要做什么 | 我需要做什么 "
        "| 我的任务 | 我的待办 | 我有哪些任务 | 我有什么任务 | 我有哪些待办 | 我有什么待办",
    ),
    Command(
        "tasks",
        tasks.show_all_tasks,
        "tasks | todos | todo list | open tasks | all tasks | list tasks "
        "| 任务 | 任务列表 | 所有任务 | 待办列表",
    ),
    Command(
        "thread_items",
        action_items.extract_action_items,
        "action items in this thread | action items from this thread | what are the action items "
        "| 有哪些待办 | 待办有哪些 | 整理一下待办",
    ),
    Command(
        "action_items",
        action_items.extract_action_items,
        "action items … | extract action items … | list action items … "
        "| 待办事项 … | 提取待办 … | 整理待办 … | 行动项 …",
    ),
    Command(
        "todo",
        action_items.create_task,
        "todo … | add task … | new task … | 待办:… | 新建任务 … | 添加任务 …",
    ),
    MutatingCommand(
        "done",
        tasks.build_command_handler(tasks.complete_task),
        "done … | done with … | finished … | complete … | completed … | … done | … is done | mark … done "
        "| i finished … | i've finished … | i have finished … | i'm done with … | 我完成了 … | 我做完了 … "
        "| mark … as done | 完成 … | 完成了 … "
        "| 已完成 … | 做完了 … | … 完成 | … 完成了 | … 已完成 | … 做完了 | … 搞定了",
    ),
    MutatingCommand(
        "reassign",
        tasks.build_command_handler(tasks.reassign_task),
        "reassign … | assign … | 转交 … | 转给 … | 改派 … | … 转给 … | … 转交给 … | … 交给 …",
    ),
    MutatingCommand(
        "reschedule",
        tasks.build_command_handler(tasks.reschedule_task),
        "reschedule … | postpone … | 改期 … | 延期 … | 推迟 … | … 改到 … | … 改期 … | … 延期 … | … 推迟 …",
    ),
    # Summaries
    Command(
        "summarize",
        summarize.summarize_messages,
        "summarize … | summarise … | summary … | sum up … | recap … | tldr … | tl;dr … | give me a summary … "
        "| 总结 … | 汇总 … | 把…总结一下",
    ),
    Command(
        "digest",
        digest.show_digest,
        "digest | daily digest | show digest | show the digest | 日报 | 查看日报 | 今日日报",
    ),
    MutatingCommand(
        "digest_on",
        digest.enable_digest,
        "digest on | turn on digest | turn on the digest | enable digest "
        "| 开启日报 | 打开日报 | 日报开启 | 订阅日报",
    ),
    MutatingCommand(
        "digest_off",
        digest.disable_digest,
        "digest off | turn off digest | turn off the digest | disable digest | stop the digest "
        "| 关闭日报 | 停止日报 | 日报关闭 | 取消日报",
    ),
    Command(
        "catch_me_up",
        digest.show_personal_changes,
        "what changed that affects me … | what has changed that affects me … | what changed for me … "
        "| what's changed that affects me … | what changed … that affects me | what did i miss … "
        "| catch me up … | 有什么和我有关的变化 | 有什么跟我有关的变化 | 有什么与我有关的变化 "
        "| 有什么和我有关的变化吗 | 有哪些和我有关的变化 | 和我有关的变化 | …有什么和我有关的变化 "
        "| 我错过了什么",
    ),
    Command("home", home.show_home, "home | my home | 主页 | 我的主页 | 首页"),
    # Problems
    Command(
        "problems",
        on_call.show_problems,
        "problems | open problems | list problems | show problems | known issues | open issues | incidents "
        "| what's broken | what is broken | 问题 | 问题列表 | 故障列表 "
        "| 有哪些问题 | 未解决的问题 | 有哪些故障",
    ),
    Command(
        "on_call",
        on_call.set_on_call,
        "on call … | on-call … | oncall … | set on call … | … is on call "
        "| 值班 … | 值班人 … | 设置值班 … | … 值班",
    ),
    # Code
    Command("review", review_diff, "review … | code review … | 审查 … | 评审 … | 代码审查 … | 代码评审 …"),
    Command("explain", explain_code, "explain … | 解释 … | 讲解 …"),
    # Projects and links
    Command(
        "project",
        administration.show_project,
        "project | which project is this | who can see this | who can see this channel | admins"
        " | 项目 | 当前项目 | 项目信息 | 谁能看到 | 管理员",
    ),
    MutatingCommand(
        "create_project",
        administration.create_project,
        "create project … | create a project called … | project create … | 创建项目:… | 新建项目:…",
    ),
    MutatingCommand(
        "share", administration.share_channel, "share | share this channel | 共享 | 共享本群 | 共享本频道"
    ),
    MutatingCommand(
        "unshare",
        administration.unshare_channel,
        "unshare | unshare this channel | stop sharing | 取消共享 | 停止共享",
    ),
    MutatingCommand(
        "add_admin",
        administration.add_admins,
        "add admin … | make … admin | make … an admin | 添加管理员 … | 把…设为管理员",
    ),
    MutatingCommand(
        "remove_admin", administration.remove_admins, "remove admin … | 移除管理员 … | 取消管理员 …"
    ),
    MutatingCommand(
        "link",
        linking.issue_code,
        "link | link channel | link this channel | 关联 | 关联群 | 关联频道 | 绑定",
    ),
    MutatingCommand(
        "link_account",
        linking.issue_account_code,
        "link account | link accounts | link my account | link my accounts | 关联账号 | 绑定账号",
    ),
    MutatingCommand(
        "link_code",
        linking.redeem_code,
        "link … | link account … | 关联 … | 关联账号 … | 绑定 … | 绑定账号 …",
    ),
    MutatingCommand("unlink", linking.remove_link, "unlink | 取消关联 | 解除关联 | 解绑"),
    MutatingCommand(
        "unlink_account",
        linking.unlink_accounts,
        "unlink account | unlink accounts | unlink my account | unlink my accounts | 取消关联账号 | 解绑账号",
    ),
    # Privacy
    Command(
        "my_data",
        user_data.show_user_data,
        "my data | show my data | what do you know about me | what do you store about me"
        " | what have you stored about me | what do you remember about me"
        " | 我的数据 | 查看我的数据 | 你记了我哪些信息"
        " | 你记录了我哪些信息 | 你记了我什么 | 你存了我哪些信息",
    ),
    Command(
        "delete_my_data",
        erasure.preview_person_erasure,
        "delete my data | delete all my data | erase my data | forget me | forget everything about me"
        " | 删除我的数据 | 删掉我的数据 | 清除我的数据 | 删除我的所有数据 | 删除我的信息 | 把我的数据删掉",
    ),
    MutatingCommand(
        "opt_out",
        consent.opt_out,
        "opt out | opt-out | optout | opt me out | stop recording me | 退出记录 | 不要记录我 | 别记录我",
    ),
    MutatingCommand(
        "opt_in",
        consent.opt_in,
        "opt in | opt-in | optin | opt me in | opt back in | 加入记录 | 重新加入记录",
    ),
    MutatingCommand(
        "pause", consent.pause_channel, "pause | pause channel | pause this channel | 暂停 | 暂停记录"
    ),
    MutatingCommand(
        "resume",
        consent.resume_channel,
        "resume | unpause | resume channel | resume this channel | 恢复记录 | 继续记录",
    ),
    Command(
        "erase_channel",
        erasure.preview_channel_erasure,
        "erase channel | erase this channel | forget this channel"
        " | 清空本群 | 清空本群记录 | 清空本频道 | 清空频道 | 清除本群数据 | 删除本群数据",
    ),
    Command("retention", retention.set_retention, "retention … | set retention … | 保留期 … | 保留期限 …"),
    MutatingCommand(
        "retention_off",
        retention.disable_retention,
        "retention off | no retention | 关闭保留期 | 取消保留期",
    ),
    # Usage
    Command("stats", usage.show_usage, "stats | statistics | usage | 统计 | 用量 | 使用情况"),
]

# A suggestion's button needs no entry here: it names one of `COMMANDS`.
ACTIONS: dict[str, Action] = {
    "helpful": feedback.rate_answer,
    "unhelpful": feedback.rate_answer,
    "mute_suggestions": preferences.mute_suggestions,
    "confirm": actions.build_click_handler(actions.confirm_record),
    "dismiss": actions.build_click_handler(actions.dismiss_record),
    "edit": actions.build_click_handler(actions.edit_record),
    "undo": actions.build_click_handler(actions.undo_change),
    "delete": actions.build_click_handler(actions.delete_record),
    "replace": actions.build_click_handler(actions.accept_replacement),
    "keep_both": actions.build_click_handler(actions.keep_both),
    "retire": actions.build_click_handler(actions.retire_record),
    "ledger_page": decisions.show_page,
    "done": tasks.build_click_handler(tasks.complete_task),
    "reassign": tasks.build_click_handler(tasks.reassign_task),
    "reschedule": tasks.build_click_handler(tasks.reschedule_task),
    "assign": tasks.choose_assignee,
    "same_problem": reporting.confirm_match,
    "new_problem": reporting.confirm_match,
    "resolve": resolution.resolve_by_click,
    "link_agree": linking.accept_link,
    "link_confirm": linking.confirm_link,
    "link_cancel": linking.cancel_link,
    "erase_person": erasure.confirm_erasure,
    "erase_channel": erasure.confirm_erasure,
    "retention": retention.confirm_retention,
    "erase_cancel": erasure.cancel_erasure,
}

LISTENERS = [Listener("problems", reporting.observe_message, accepts=detection.is_possible_report)]

PERIODIC_TASKS = [
    PeriodicTask(UpdateConversationStates, state_updates.update_conversation_states, timedelta(hours=1)),
    PeriodicTask(ArchiveExpiredRecords, expiration.archive_expired_records, timedelta(hours=1)),
    PeriodicTask(AuditRecords, audit.audit_records, timedelta(hours=6)),
    PeriodicTask(SendReviewReminders, reminders.send_review_reminders, timedelta(hours=1)),
    PeriodicTask(SendRestateRequests, reminders.send_restate_requests, timedelta(minutes=10)),
    PeriodicTask(ExtractRecords, proposals.extract_proposals, timedelta(minutes=1)),
    PeriodicTask(SendOverdueReminders, reminders.send_overdue_reminders, timedelta(minutes=15)),
    PeriodicTask(WriteSummaries, nightly.write_due_summaries, timedelta(minutes=15)),
    PeriodicTask(DeleteOutdatedSummaries, nightly.delete_outdated_summaries, timedelta(minutes=1)),
    PeriodicTask(SendDigests, digest.send_due_digests, timedelta(minutes=1)),
    PeriodicTask(DeleteExpiredCodes, linking.delete_expired_codes, timedelta(minutes=10)),
    PeriodicTask(RunErasureRequests, erasure.run_erasure_requests, timedelta(minutes=10)),
    PeriodicTask(ApplyRetention, apply_retention, timedelta(hours=1)),
    PeriodicTask(EraseAnsweredRequests, transient_requests.erase_answered_requests, timedelta(minutes=1)),
    PeriodicTask(SendBudgetWarnings, usage.send_budget_warnings, timedelta(hours=1)),
]


@cache
def build_matcher(*, save: str, summarize: str) -> CommandMatcher:
    """Match `COMMANDS`, and also the configured names of the `save` and `summarize` slash commands."""
    configured_names = {"save": save, "summarize": summarize}
    configured_commands = [
        Command(command.name, command.run, f"{configured_names[command.name]} …")
        for command in COMMANDS
        if command.name in configured_names
    ]
    return CommandMatcher([*COMMANDS, *configured_commands])
