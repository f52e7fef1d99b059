"""The parameter server's role: it hosts the rendezvous, and waits while the workers train."""

from refluid.ir import ProgramDesc
from refluid.runtime.distributed.job import Job
from refluid.runtime.distributed.rendezvous import Rendezvous
from refluid.runtime.distributed.state import send_state, state_names
from refluid.runtime.scope import Scope


def serve(job: Job, program: ProgramDesc, scope: Scope) -> None:
    """Return when all workers have finished. They start from the first server's variables."""
    rendezvous = Rendezvous(job)
    with rendezvous.error_context():
        world = rendezvous.world()
        if job.rank == job.host_rank:
            group = rendezvous.process_group(range(job.workers + 1))
            send_state(group, job.rank, scope, state_names(program))
        world.final_barrier()
