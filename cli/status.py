"""`tuskmate status`."""

from datetime import datetime

import click

from cli import dependencies
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import ExtractRecords, WriteSummaries
from tuskmate.memory import access
from tuskmate.memory.operations import health

MAX_LISTED_FAILURES = 20


@click.command("status")
@click.option("--retry", is_flag=True, help="Queue the failed jobs again first.")
@click.option("--json", "as_json", is_flag=True, help="One JSON line.")
def print_status(retry: bool, as_json: bool) -> None:
    """Show the queue, failed jobs, index lag, background runs and platform calls."""
    services = dependencies.open_services()
    with services.database.begin_transaction() as session:
        if retry:
            click.echo(f"Queued {job_queue.retry_failed_jobs(session)} failed jobs again.", err=True)
        report = health.get_health(session, access.build_operator_principal(session), services)
    if as_json:
        failed_jobs = [{"id": job.id, "task": job.task, "error": job.error} for job in report.failed]
        dependencies.print_json(vars(report) | {"failed": failed_jobs})
        return
    call_counts = ", ".join(f"{platform} {count:,}" for platform, count in report.platform_calls.items())
    click.echo(f"Queue: {report.queued:,} waiting, the oldest for {report.oldest_queued_seconds:.0f} s")
    click.echo(f"Index lag: {report.index_lag:,} messages")
    click.echo(f"Extraction: last ran {_format_time(report.last_runs.get(ExtractRecords.task))}")
    click.echo(f"Awaiting extraction: {report.awaiting_extraction:,} messages")
    click.echo(f"Nightly summaries: last ran {_format_time(report.last_runs.get(WriteSummaries.task))}")
    click.echo(
        dependencies.describe_llm(services)
        + (f" Its last call failed: {report.model_failure}." if report.model_failure else "")
    )
    click.echo(f"Platform calls this month: {call_counts or 'none'}")
    click.echo(
        f"Failed jobs: {len(report.failed):,}"
        + (" (`tuskmate status --retry` queues them again)" if report.failed else "")
    )
    for job in report.failed[-MAX_LISTED_FAILURES:]:
        click.echo(f"  {job.id} {job.task}, queued {_format_time(job.created_at)}: {job.error}")


def _format_time(timestamp: datetime | None) -> str:
    return f"{timestamp.astimezone():%Y-%m-%d %H:%M}" if timestamp else "never"
