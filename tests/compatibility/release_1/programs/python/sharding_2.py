# docs/sharding.md
import shoal

shard = shoal.Shard(10, rank=2, world_size=3, copies=2)
assert shard.indices == [2, 5, 8, 0, 3, 6, 9] and shard.owned_indices == [2, 5, 8]
assert shard.holders_of(0) == [0, 2]
shard.hand_over(0, new_owner=2)
assert shard.owner_of(3) == 2
