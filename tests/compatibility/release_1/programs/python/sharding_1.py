# docs/sharding.md
import shoal

shard = shoal.Shard(dataset_size=10, rank=1, world_size=3, strategy="contiguous")
assert shard.indices == [4, 5, 6]
assert shard.to_global(0) == 4 and shard.to_local(6) == 2 and shard.to_local(0) is None

view = shoal.ShardView("abcdefghij", shard)  # any dataset that takes global indices
assert list(view) == ["e", "f", "g"]
