# docs/auditing.md
import random

import shoal

coins = random.Random(0)
included = [coins.random() < 0.5 for _ in range(2000)]
scores = [3 * coin + coins.gauss(0, 1) for coin in included]
audit = shoal.audit_scores(included, scores, delta=1e-5, claimed_epsilon=2)
assert audit.epsilon_lower_bound > 2 and audit.findings
