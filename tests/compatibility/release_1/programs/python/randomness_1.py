# docs/randomness.md
import shoal

sampler = shoal.Sampler(shoal.FixedSize(dataset_size=100, batch_size=10))
first, second = list(sampler), list(sampler)
assert len(first) == 10 and first != second
