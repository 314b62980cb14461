"""A form that has, after its own fields, those of a spec. Labels and folding come from the spec's looks.

    form = PolicyForm(data, spec=Budget, value=stored_budget)
    form.is_valid() and form.cleaned_data["spec"]    # a Budget

A page includes parts/fields.html and then spec_forms/fields.html, and in its head spec_forms/head.html.
"""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.utils.datastructures import MultiValueDict
from msgspec import inspect

from controlplane.dashboard.forms import Form
from controlplane.dashboard.spec_forms.groups import Group
from controlplane.dashboard.spec_forms.inputs import Posted
from tenants.policies.base import Spec
from tenants.policies.reading import InvalidSpec, Mistake, read_written
from tenants.policies.shapes import Shape

SEE_BELOW = "Correct what is marked below."


class SpecForm(Form):
    group: ClassVar[type[Group]] = Group

    def __init__(
        self,
        data: Mapping[str, Any] | None = None,
        *,
        spec: type[Spec],
        value: Spec | Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(data, **options)
        self._spec = spec
        self.controls = self.group("spec", Shape(inspect.type_info(spec)), "")
        if data is None:
            self.controls.show(value)
        else:
            self.controls.take(_posted(data))

    def clean(self) -> None:
        written = self.controls.read()
        unread = {name for name, member in self.controls.members.items() if member.has_errors}
        try:
            self.cleaned_data["spec"] = read_written(self._spec, written)
        except InvalidSpec as error:
            # What could not be read is missing, and the spec would only complain of that.
            self._blame(
                each for each in error.mistakes if not unread or (each.path and each.path[0] not in unread)
            )
        if self.controls.has_errors:
            self.add_error(None, SEE_BELOW)

    def show(self, error: ValidationError) -> None:
        if isinstance(error, InvalidSpec):
            self._blame(error.mistakes)
        else:
            for name, errors in error.update_error_dict({}).items():
                if name == NON_FIELD_ERRORS or name in self.fields or name not in self.controls.members:
                    super().show(ValidationError({name: errors}))
                else:
                    self.controls.members[name].errors += ValidationError(errors).messages
        if self.controls.has_errors and SEE_BELOW not in self.non_field_errors():
            self.add_error(None, SEE_BELOW)

    def _blame(self, mistakes: Iterable[Mistake]) -> None:
        for mistake in mistakes:
            self.controls.blame(mistake.field or mistake.path, mistake.message)


def _posted(data: Mapping[str, Any]) -> Posted:
    if isinstance(data, MultiValueDict):
        return data
    return MultiValueDict({name: each if isinstance(each, list) else [each] for name, each in data.items()})
