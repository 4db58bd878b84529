# CartPole in under a minute. It stops by itself once the pole stays up.
steps: 50_000
env: CartPole-v1
eval: {every: 2_500, episodes: 20, confirm_episodes: 20, stop_at: 500}
