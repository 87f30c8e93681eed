import pytest

from tests.chaos import run_trial


@pytest.mark.both_stacks
def test_killed_processes_and_servers_lose_and_duplicate_nothing(request, stack, embedder, tmp_path):
    servers = request.getfixturevalue("servers") if "DATABASE_URL" in stack else None
    result = run_trial(stack, servers, tmp_path, min_event_count=15, seed=1, max_outage_seconds=0.4)
    assert result.violations == {}
    assert result.mention_count
    assert list(result.job_counts) == (["worker 1", "worker 2"] if servers else ["run"])
