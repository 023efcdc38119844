id: CartPole-v1
max_episode_steps: 200
