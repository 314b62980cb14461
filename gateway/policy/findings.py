"""What policies make of one call. It goes into the call's event, so it never quotes content."""

from gateway.receipts.events import Action, Finding
from gateway.refusals import Code, Refusal
from tenants.policies.base import Spec
from tenants.policies.selection import Policy

MAX_FINDINGS = 100


class Findings(list[Finding]):
    def note(self, policy: Policy[Spec], action: Action, reason: str, *, tool: str | None = None) -> bool:
        """Record what a policy does, or would do if it were enforced. Returns whether to do it.

        `reason` completes 'The policy "name" …', and says what the caller can do about it.
        """
        self.add(Finding(policy.name, policy.kind, action.of(policy.enforces), reason, tool))
        return policy.enforces

    def add(self, finding: Finding) -> None:
        # Each refusal counts, even of the same tool twice.
        if finding.action is Action.REFUSED or (len(self) < MAX_FINDINGS and finding not in self):
            self.append(finding)

    def refuse(
        self, policy: Policy[Spec], reason: str, code: Code = Code.POLICY_DENIED, *, tool: str | None = None
    ) -> None:
        """Raise a Refusal, unless the policy only observes."""
        if self.note(policy, Action.REFUSED, reason, tool=tool):
            raise refusal_by(policy.name, reason, code)


def refusal_by(policy_name: str, reason: str, code: Code = Code.POLICY_DENIED) -> Refusal:
    return Refusal(code, f'The policy "{policy_name}" {reason}')
