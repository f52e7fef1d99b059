"""The parameter server's role: it hosts the meeting, and waits while the workers train."""

from refluid.ir import ProgramDesc
from refluid.runtime.distributed.job import Job
from refluid.runtime.distributed.rendezvous import Meeting
from refluid.runtime.distributed.state import send_state, state_names
from refluid.runtime.scope import Scope


def serve(job: Job, program: ProgramDesc, scope: Scope) -> None:
    """Return when all workers have finished. They start from the first server's variables."""
    meeting = Meeting(job)
    with meeting.talking():
        everyone = meeting.everyone()
        if job.rank == job.host_rank:
            team = meeting.team(range(job.workers + 1))
            send_state(team, job.rank, scope, state_names(program))
        everyone.wait_for_the_end()
