"""Train, save, restore and query an agent of PARL's examples, on made-up transitions.

    refluid run parl.py {DQN,DDPG,PPO,QuickStart,SAC} CHECKOUT

The checkout is PaddlePaddle/PARL at r1.4.3. QuickStart is the policy gradient.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

ROWS, OBSERVED, ACTIONS = 16, 4, 2


def _values(*shape):
    return np.random.uniform(-1, 1, shape).astype("float32")


def _transitions(actions):
    ended = np.random.rand(ROWS) < 0.2
    return _values(ROWS, OBSERVED), actions, _values(ROWS), _values(ROWS, OBSERVED), ended


def _choices():
    return np.random.randint(ACTIONS, size=ROWS)


def dqn(algorithms):
    from cartpole_agent import CartpoleAgent
    from cartpole_model import CartpoleModel

    algorithm = algorithms.DQN(CartpoleModel(ACTIONS), act_dim=ACTIONS, gamma=0.99, lr=0.01)
    agent = CartpoleAgent(algorithm, OBSERVED, ACTIONS)
    return agent, lambda: agent.learn(*_transitions(_choices())), lambda x: agent.predict(x[0])


def policy_gradient(algorithms):
    from cartpole_agent import CartpoleAgent
    from cartpole_model import CartpoleModel

    algorithm = algorithms.PolicyGradient(CartpoleModel(ACTIONS), lr=0.01)
    agent = CartpoleAgent(algorithm, OBSERVED, ACTIONS)
    return agent, lambda: agent.learn(*_transitions(_choices())[:3]), lambda x: agent.predict(x[0])


def ddpg(algorithms):
    from mujoco_agent import MujocoAgent
    from mujoco_model import MujocoModel

    rates = {"gamma": 0.99, "tau": 0.1, "actor_lr": 1e-3, "critic_lr": 1e-3}
    agent = MujocoAgent(algorithms.DDPG(MujocoModel(ACTIONS), **rates), OBSERVED, ACTIONS)
    return agent, lambda: agent.learn(*_transitions(_values(ROWS, ACTIONS))), agent.predict


def sac(algorithms):
    from mujoco_agent import MujocoAgent
    from mujoco_model import ActorModel, CriticModel

    rates = {"gamma": 0.99, "tau": 0.1, "actor_lr": 1e-3, "critic_lr": 1e-3}
    algorithm = algorithms.SAC(ActorModel(ACTIONS), CriticModel(), max_action=1.0, **rates)
    agent = MujocoAgent(algorithm, OBSERVED, ACTIONS)
    return agent, lambda: agent.learn(*_transitions(_values(ROWS, ACTIONS))), agent.predict


def ppo(algorithms):
    from mujoco_agent import MujocoAgent
    from mujoco_model import MujocoModel

    model = MujocoModel(OBSERVED, ACTIONS)
    algorithm = algorithms.PPO(model, act_dim=ACTIONS, policy_lr=1e-3, value_lr=1e-3)
    agent = MujocoAgent(
        algorithm, OBSERVED, ACTIONS, 0.003, "CLIP", policy_learn_times=2, value_learn_times=1
    )

    def learn():
        seen, actions, rewards = _transitions(_values(ROWS, ACTIONS))[:3]
        return agent.policy_learn(seen, actions, rewards), agent.value_learn(seen, rewards)

    return agent, learn, agent.policy_predict


EXAMPLES = {"DQN": dqn, "DDPG": ddpg, "PPO": ppo, "QuickStart": policy_gradient, "SAC": sac}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("example", choices=EXAMPLES)
    parser.add_argument("checkout", type=lambda path: Path(path).resolve())
    options = parser.parse_args()
    sys.path[:0] = [str(options.checkout), str(options.checkout / "examples" / options.example)]
    np.random.seed(1)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        import parl

        agent, learn, predict = EXAMPLES[options.example](parl.algorithms)
        for step in range(5):
            print("step", step, learn())
        observation = _values(1, OBSERVED)
        action = predict(observation)
        agent.save("agent")
        learn()
        agent.restore("agent")
        np.testing.assert_array_equal(predict(observation), action)
        print("action", action)


if __name__ == "__main__":
    main()
