import pytest

from paddle.fluid.incubate.fleet.base.role_maker import GeneralRoleMaker
from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler import (
    distributed_strategy as strategies,
)


@pytest.mark.parametrize(
    ("settings", "is_worker", "endpoint"),
    [
        ({"TRAINING_ROLE": "TRAINER", "PADDLE_TRAINER_ID": "2"}, True, "w:3"),
        ({"TRAINING_ROLE": "PSERVER", "PADDLE_PSERVER_ID": "0"}, False, "s:1"),
        ({"TRAINING_ROLE": "PSERVER", "POD_IP": "s", "PADDLE_PORT": "2"}, False, "s:2"),
    ],
)
def test_the_general_role_comes_from_the_endpoints(monkeypatch, settings, is_worker, endpoint):
    job = {"PADDLE_PSERVERS_IP_PORT_LIST": "s:1,s:2", "PADDLE_TRAINER_ENDPOINTS": "w:1,w:2,w:3"}
    for name, value in (job | settings).items():
        monkeypatch.setenv(name, value)
    role = GeneralRoleMaker(path="unused")
    assert (role.is_worker(), role.get_local_endpoint()) == (is_worker, endpoint)
    assert (role.worker_num(), role.server_num()) == (3, 2)


def test_a_strategy_keeps_its_mode_whatever_is_set():
    strategy = strategies.StrategyFactory.create_geo_strategy(7)
    strategy.set_program_config({"geo_sgd_mode": False, "min_block_size": 5})
    config = strategy.get_program_config()
    assert isinstance(strategy, strategies.GeoStrategy)
    assert (config.geo_sgd_mode, config.geo_sgd_need_push_nums) == (True, 7)
    assert config.min_block_size == 5
    strategy.set_trainer_runtime_config({"communicator_send_wait_times": 9})
    assert strategy.get_trainer_runtime_config().get_communicator_flags() == {
        "communicator_thread_pool_size": "5",
        "communicator_send_wait_times": "9",
    }
    with pytest.raises(ValueError, match="no option 'typo'"):
        strategy.set_trainer_runtime_config({"typo": 1})
