"""The admin's base classes. Django's admin saves and deletes nothing here: the actions do."""

from collections.abc import Iterable
from typing import Any, ClassVar

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db import models, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect
from unfold.admin import ModelAdmin

from controlplane.accounts.actors import operator_actor
from controlplane.admin.staleness import refuse_if_stale, state_seen
from tenants.actions.editing import Edit, editing, refuse_if_taken
from tenants.models import Configured, Retirable, Tenant, User

Form = forms.ModelForm[Any]
# Where a request keeps the action's error, between the attempt and the page that shows it.
_REFUSAL = "countersign.refusal"


class BaseAdmin(ModelAdmin):
    """Read-only, until a subclass sets the flags below and implements `write` or `delete_queryset`."""

    can_add: ClassVar[bool] = False
    can_change: ClassVar[bool] = False
    # What deleting does, for the confirmation page. Empty where nothing can be deleted.
    removal: ClassVar[str] = ""
    # The fields that say which object this is, and so are fixed once it exists.
    identity: ClassVar[tuple[str, ...]] = ()
    # Where adding asks for other things than an object's page shows.
    add_form: ClassVar[type[Form] | None] = None
    add_fieldsets: ClassVar[list[Any]] = []

    delete_confirmation_template = delete_selected_confirmation_template = "admin/confirm_removal.html"
    change_form_template = "admin/object.html"
    show_facets = admin.ShowFacets.NEVER

    def write(self, request: HttpRequest, form: Form, formsets: list[Any]) -> models.Model:
        """Run the action for a valid form, and return what it saved."""
        raise NotImplementedError

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.can_add and super().has_add_permission(request)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.can_change and super().has_change_permission(request, obj)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return bool(self.removal) and super().has_delete_permission(request, obj)

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest) -> bool:
        # Django would filter by any column, and so spell out a password's hash to whoever asks.
        names = [getattr(each, "parameter_name", each) for each in self.get_list_filter(request)]
        return lookup.partition("__")[0] in names and super().lookup_allowed(lookup, value, request)

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        if obj is None and self.add_fieldsets:
            return self.add_fieldsets
        return super().get_fieldsets(request, obj)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> tuple[str, ...]:
        return (*self.readonly_fields, *(self.identity if obj else ()))

    def formfield_for_choice_field(
        self, db_field: models.Field[Any, Any], request: HttpRequest, **kwargs: Any
    ) -> Any:
        # The theme would preselect the first choice, and the first role is owner.
        return super().formfield_for_choice_field(db_field, request, choices=db_field.get_choices(), **kwargs)

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().changeform_view(request, *args, **kwargs)
        except ValidationError as error:
            # The attempt was rolled back. This time the form fails with the action's error, and is shown.
            request.META[_REFUSAL] = error
            return super().changeform_view(request, *args, **kwargs)

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        if isinstance(obj := context["original"], Configured | User):
            context["seen"] = state_seen(request, obj)
        return super().render_change_form(request, context, *args, **kwargs)

    def form_for(self, request: HttpRequest, obj: Any) -> type[Form]:
        return self.add_form if obj is None and self.add_form else self.form

    def get_form(
        self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any
    ) -> type[Form]:
        form_class = super().get_form(request, obj, change, form=self.form_for(request, obj), **kwargs)
        if refusal := request.META.get(_REFUSAL):
            return type(form_class.__name__, (_Refused, form_class), {"refusal": refusal})
        return form_class

    def save_model(self, request: HttpRequest, obj: Any, form: forms.BaseForm, change: bool) -> None:
        """Waits for `save_related`, which also has the inlines."""

    def save_related(self, request: HttpRequest, form: Form, formsets: list[Any], change: bool) -> None:
        form.instance.pk = self.write(request, form, formsets).pk
        # Django goes on to log the form's instance and redirect to it.
        form.instance.refresh_from_db()

    def construct_change_message(
        self, request: HttpRequest, form: forms.BaseForm, formsets: Any, add: bool = False
    ) -> Any:
        # Django can describe only the inlines that it saved itself.
        return super().construct_change_message(request, form, None, add)

    def get_deleted_objects(self, objs: Iterable[Any], request: HttpRequest) -> tuple[Any, ...]:
        """Nothing cascades, and the action decides what stands in the way."""
        return [str(obj) for obj in objs], {}, set(), []

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        self.delete_queryset(request, self.get_queryset(request).filter(pk=obj.pk))

    def delete_queryset(self, request: HttpRequest, queryset: models.QuerySet[Any]) -> None:
        raise NotImplementedError

    def delete_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> Any:
        try:
            return super().delete_view(request, object_id, {"removal": self.removal})
        except ValidationError as error:
            return _report(request, error)

    def response_delete(self, request: HttpRequest, obj_display: str, obj_id: Any) -> HttpResponse:
        messages.success(request, f'The {self.opts.verbose_name} "{obj_display}" was removed.')
        return redirect(f"admin:{self.opts.app_label}_{self.opts.model_name}_changelist")

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        if request.method != "POST":
            return super().changelist_view(request, extra_context)
        try:
            for pk in request.POST.getlist(ACTION_CHECKBOX_NAME):
                self.opts.pk.to_python(pk)
            # A bulk action does all of its work or none.
            with transaction.atomic():
                response = super().changelist_view(request, extra_context)
        except ValidationError as error:
            return _report(request, error)
        if context := getattr(response, "context_data", None):
            context["removal"] = self.removal
        return response


class ConfigAdmin(BaseAdmin):
    """For what a tenant configures: `save` and `remove` run inside `editing`."""

    can_add = can_change = True
    list_filter: ClassVar[tuple[Any, ...]] = ("tenant",)
    list_select_related: ClassVar[tuple[str, ...]] = ("tenant",)

    def save(self, edit: Edit, form: Form, formsets: list[Any]) -> Configured:
        raise NotImplementedError

    def remove(self, edit: Edit, obj: Any) -> None:
        raise NotImplementedError

    def tenant_of(self, form: Form) -> Tenant:
        tenant: Tenant = form.instance.tenant
        return tenant

    def get_queryset(self, request: HttpRequest) -> models.QuerySet[Any]:
        deleted = Tenant._base_manager.filter(is_deleted=True)
        everything: models.QuerySet[Any] = super().get_queryset(request).exclude(tenant__in=deleted)
        return everything.filter(retired_at=None) if issubclass(self.model, Retirable) else everything

    def write(self, request: HttpRequest, form: Form, formsets: list[Any]) -> models.Model:
        with editing(operator_actor(request), self.tenant_of(form)) as edit:
            if form.instance.pk:
                stored = self.get_queryset(request).filter(pk=form.instance.pk).first()
                # Saving by name would bring back what someone removed while this request waited for the lock.
                if stored is None:
                    raise ValidationError(f"This {form.instance.noun} has just been removed.")
                refuse_if_stale(request, stored)
            elif "name" in self.identity:
                refuse_if_taken(self.model.active(edit.tenant).filter(name=form.instance.name), "name")
            return self.save(edit, form, formsets)

    def delete_queryset(self, request: HttpRequest, queryset: models.QuerySet[Any]) -> None:
        # Tenants are locked in the order of their ids.
        for tenant in Tenant.objects.filter(pk__in=queryset.values("tenant")).order_by("pk"):
            with editing(operator_actor(request), tenant) as edit:
                for obj in queryset.filter(tenant=tenant):
                    self.remove(edit, obj)


class _Refused(forms.BaseForm):
    refusal: ValidationError

    def full_clean(self) -> None:
        super().full_clean()
        for field, errors in self.refusal.update_error_dict({}).items():
            self.add_error(field if field in self.fields else NON_FIELD_ERRORS, errors)


def _report(request: HttpRequest, error: ValidationError) -> HttpResponse:
    messages.error(request, f"Nothing was changed. {' '.join(error.messages)}")
    return HttpResponseRedirect(request.get_full_path())
