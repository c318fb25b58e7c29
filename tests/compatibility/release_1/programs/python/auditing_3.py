# docs/auditing.md
import shoal

plan = shoal.Plan(shoal.Poisson(2000, 400), epochs=2, epsilon=2.0, delta=1e-6)
audit = shoal.audit_canaries(plan)
assert audit.epsilon_lower_bound < plan.epsilon and not audit.findings
