"""Trying a draft policy on past sessions, and the templates that a draft can start from."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from controlplane.api.base import TenantEndpoint
from controlplane.api.policies import PolicySerializer
from controlplane.policy_trials import run_trial
from gateway.trials.verdicts import Effect
from tenants.actions.policies import COMMON_FIELDS
from tenants.policies.kinds import KINDS
from tenants.policies.reading import read_written
from tenants.policies.templates import TEMPLATES
from tenants.roles import Permission


class TrialCountsSerializer(serializers.Serializer[Any]):
    def get_fields(self) -> dict[str, Any]:
        return {effect.value: serializers.IntegerField() for effect in Effect}


class TrialExampleSerializer(serializers.Serializer[Any]):
    session = serializers.UUIDField()
    session_name = serializers.CharField()
    seq = serializers.IntegerField(help_text="The number of the call's first event.")
    time = serializers.DateTimeField()
    agent = serializers.CharField()
    called = serializers.CharField(help_text="The model or the tool.")
    effect = serializers.ChoiceField([effect.value for effect in Effect])
    reason = serializers.CharField()
    was_refused = serializers.BooleanField(help_text="Whether it was refused at the time, for any reason.")


class UnjudgedSerializer(serializers.Serializer[Any]):
    calls = serializers.IntegerField()
    reason = serializers.CharField()


class PolicyTrialSerializer(serializers.Serializer[Any]):
    sessions = serializers.IntegerField(help_text="How many of the latest sessions were looked at.")
    since = serializers.DateTimeField(allow_null=True, help_text="When the oldest of them opened.")
    is_whole_record = serializers.BooleanField(help_text="False if there is more than was looked at.")
    calls = serializers.IntegerField(help_text="Their calls that the policy concerns, judged or not.")
    counts = TrialCountsSerializer(help_text="The judged calls, each under the gravest effect on it.")
    affected_sessions = serializers.IntegerField()
    examples = TrialExampleSerializer(many=True)
    unjudged = UnjudgedSerializer(many=True)
    notes = serializers.ListField(child=serializers.CharField())


class PolicyTrials(TenantEndpoint):
    """What a policy would have done to the latest sessions. Nothing is saved."""

    permission = Permission.WRITE_CONFIG
    serializer_class = PolicySerializer

    @extend_schema(operation_id="policy_trials_run", responses={200: PolicyTrialSerializer})
    def run(self, request: Request, **path: str) -> Response:
        """Judge past calls by this policy alone, as if enforced. Reading content takes that permission."""
        values = self.validated(self.body())
        kind = values["kind"]
        spec = read_written(KINDS[kind], values["spec"], beside=COMMON_FIELDS)
        report = run_trial(self.actor, self.tenant, kind, spec, values.get("agents", ()))
        return Response(PolicyTrialSerializer(report).data)


class PolicyTemplateSerializer(serializers.Serializer[Any]):
    title = serializers.CharField()
    policy = serializers.DictField(help_text="A body for `policies/`. Add `approvers` to an approval's.")


class PolicyTemplatesSerializer(serializers.Serializer[Any]):
    results = PolicyTemplateSerializer(many=True)


class PolicyTemplates(TenantEndpoint):
    """Policies that many tenants want."""

    permission = Permission.READ_CONFIG
    serializer_class = PolicyTemplatesSerializer

    @extend_schema(operation_id="policy_templates_read")
    def read(self, request: Request, **path: str) -> Response:
        """List the templates, all at once."""
        templates = [
            {"title": each.title, "policy": {"name": name, "kind": each.kind, **each.spec}}
            for name, each in TEMPLATES.items()
        ]
        return Response({"results": templates})
