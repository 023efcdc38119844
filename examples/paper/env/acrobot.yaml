id: Acrobot-v1
max_episode_steps: 500
