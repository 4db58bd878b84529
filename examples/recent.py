"""Draws recent steps more often: `replay.sampler: ./examples/recent.py:Recent`."""


class Recent:
    def __init__(self, half_life=10_000):
        self.half_life = half_life

    def __call__(self, view):
        chances = 0.5 ** (view.ages / self.half_life)
        return view.rng.choice(len(chances), view.batch_size, p=chances / chances.sum())
