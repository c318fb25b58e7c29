# docs/sharding.md
import shoal

parts = [shoal.PartitionPart(6, [0, 1, 2]), shoal.PartitionPart(6, [2, 3])]
check = shoal.check_partition(parts, validation=[4, 5])
assert not check.ok and not check.disjoint
print(check.problems)
