"""The form of a policy of any kind."""

from typing import Any

from django import forms
from msgspec import inspect

from controlplane.dashboard.forms import Lines
from controlplane.dashboard.spec_forms.form import SpecForm
from controlplane.dashboard.spec_forms.groups import Group
from controlplane.dashboard.spec_forms.inputs import Control, Posted
from tenants.models import Policy
from tenants.policies.argument_rules import RuleSet, rules_of, schema_of
from tenants.policies.reading import InvalidSpec, Path, read_written
from tenants.policies.shapes import Shape


class SchemaRules(Group):
    """A JSON Schema, as rows and a box for the rest."""

    template = "dashboard/policies/schema.html"

    # Arguments are always an object. A schema that says so goes on saying it, out of sight.
    says_object = False

    def __init__(self, name: str, shape: Shape, label: str, default: Any = None) -> None:
        super().__init__(name, Shape(inspect.type_info(RuleSet)), label)

    def show(self, value: Any) -> bool:
        schema = dict(value or {})
        if schema.get("type") == "object":
            self.says_object = bool(schema.pop("type"))
        return super().show(rules_of(schema))

    def take(self, posted: Posted) -> None:
        self.says_object = f"{self.name}:object" in posted
        super().take(posted)

    def read(self) -> Any:
        written = super().read()
        if self.has_errors:
            return None
        try:
            rules = read_written(RuleSet, written)
        except InvalidSpec as error:
            for mistake in error.mistakes:
                super().blame(mistake.field or mistake.path, mistake.message)
            return None
        return ({"type": "object"} if self.says_object else {}) | schema_of(rules.rules, rules.rest)

    def blame(self, path: Path, message: str) -> None:
        # Each rule was checked by itself.
        super().blame(("rest", *path), message)


class PolicyFields(Group):
    def control_for(self, shape: Shape) -> type[Control]:
        return SchemaRules if shape.look.is_schema else super().control_for(shape)


class PolicyForm(SpecForm):
    group = PolicyFields

    name = forms.CharField(max_length=64, help_text="What refusals and events call it.")
    agents = Lines(
        required=False, help_text="Names or patterns such as support-*, one a line. If empty, every agent."
    )
    mode = forms.ChoiceField(
        choices=[
            (Policy.Mode.ENFORCE.value, "Enforce"),
            (Policy.Mode.OBSERVE.value, "Observe: let calls pass, and record what it would have done"),
        ],
        widget=forms.RadioSelect,
    )
