import os
from collections.abc import Callable
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management.base import CommandError, CommandParser
from django.db import models, transaction

from controlplane.accounts.links import create_sign_in_link
from controlplane.bootstrap import prepare_database
from controlplane.dashboard.addresses import public_origin
from controlplane.management.base import CountersignCommand
from controlplane.model_listing import ListingFailed, ServerDown, first_chat_model, list_models, route_names
from controlplane.onboarding import welcome
from controlplane.private_addresses import is_plainly_refused
from controlplane.setup.first_tenant import Provider, create_first_tenant
from controlplane.setup.presets import PRESETS, Preset
from controlplane.setup.questions import Questions
from tenants.actions.editing import suggestion
from tenants.config_file.reading import NOT_A_VARIABLE
from tenants.models import Agent, Backend, ModelRoute, Tenant, User
from tenants.validators import host_and_port, validate_credential

DEFAULT_TENANT = "main"
DEFAULT_AGENT = "my-agent"


class Command(CountersignCommand):
    help = "Set up a provider, a tenant, its owner and an agent, and print what to paste."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--provider", help=f"one of: {', '.join(PRESETS)}")
        parser.add_argument("--email", help="the owner's address; nothing is sent to it")
        parser.add_argument("--url", help="the provider's base URL, in place of its usual one")
        parser.add_argument(
            "--api-key-env",
            metavar="VARIABLE",
            help="the variable with the provider's key (default: its usual one, such as OPENAI_API_KEY)",
        )
        parser.add_argument("--model", help="the model in the printed snippets; for Azure, a deployment")
        parser.add_argument("--tenant", help=f"the new tenant's name (default: {DEFAULT_TENANT})")
        parser.add_argument("--agent", default=DEFAULT_AGENT, help="the agent's name (default: %(default)s)")

    def handle(self, *args: Any, **options: Any) -> None:
        self._questions = questions = Questions(self.stderr, guided=options["provider"] is None)
        prepare_database()
        agent = questions.answer("--agent", options["agent"], "Agent", _rules_of(Agent, "name"))
        slug = questions.answer(
            "--tenant", options["tenant"], "Name for the tenant", _check_new_tenant, default=DEFAULT_TENANT
        )
        provider = self._provider(self._preset(options["provider"]), options)
        model = self._model(provider, options["model"])
        email = questions.answer("--email", options["email"], "The owner's email address", _check_owner)

        origin = public_origin()
        with transaction.atomic():
            owner, key = create_first_tenant(slug=slug, email=email, agent=agent, provider=provider)
            link = create_sign_in_link(owner, origin)
        self._summarise(slug, owner, agent, provider)
        self.stdout.write(welcome(origin=origin, tenant=slug, key=key, model=model, sign_in_link=link))
        self.stdout.write("\nNext, start the gateway:\ncountersign serve")

    def _preset(self, given: str | None) -> Preset:
        if given is None and self._questions.has_terminal:
            for preset in PRESETS.values():
                self.stderr.write(f"  {preset.name:<12}{preset.title}")
        return _find_preset(self._questions.answer("--provider", given, "Which provider", _find_preset))

    def _provider(self, preset: Preset, options: dict[str, Any]) -> Provider:
        address = preset.url
        if options["url"] is not None or not address or preset.is_local:
            address = self._questions.answer(
                "--url",
                options["url"],
                "The provider's URL",
                _rules_of(Backend, "url"),
                default=address or None,
            )
        url = preset.base_url(address)
        api_key, variable = self._api_key(preset, options["api_key_env"])
        listed = self._local_models(preset, url, api_key) if preset.is_local else []
        # The operator has just named this address, so it need not be allowed a second time.
        return Provider(preset, url, api_key, variable, listed, preset.is_local or is_plainly_refused(url))

    def _api_key(self, preset: Preset, named_variable: str | None) -> tuple[str, str]:
        """The key, and the variable that it came from."""
        variable = named_variable or preset.key_variable
        if key := os.environ.get(variable, "").strip():
            self.stderr.write(f"Using the key in {variable}.")
            return self._questions.answer(variable, key, "Key", validate_credential), variable
        if named_variable:
            raise CommandError(
                f"--api-key-env: No variable of this name is set. {NOT_A_VARIABLE}", returncode=2
            )
        if preset.is_local:
            return "", ""
        if not variable:
            prompt = "Its key, if it needs one (not shown)"
            return self._questions.answer("", None, prompt, _check_optional_key, default="", hidden=True), ""
        if not self._questions.has_terminal:
            raise CommandError(
                f"Put the key in {variable}, or name another variable with --api-key-env.", returncode=2
            )
        prompt = f"{preset.title} key (not shown)"
        return self._questions.answer("", None, prompt, validate_credential, hidden=True), ""

    def _local_models(self, preset: Preset, url: str, api_key: str) -> list[str]:
        try:
            listed = list_models(url, api_key, address_allowed=True)
        except ListingFailed as error:
            remedy = (
                f"Start it with {preset.start_hint}, or pass its address as --url."
                if isinstance(error, ServerDown)
                else "--url and --api-key-env set its address and key."
            )
            raise CommandError(
                f"Cannot list the models of {preset.title} at {url}. {error} {remedy} Nothing was changed."
            ) from None
        usable = route_names(listed)
        if skipped := len(set(listed)) - len(usable):
            self.warn(f"Left out {skipped} of the server's models: a name is visible ASCII with no spaces.")
        return usable

    def _model(self, provider: Provider, given: str | None) -> str:
        preset = provider.preset
        if given is None and preset.is_local:
            if model := first_chat_model(provider.models):
                return model
            self.warn(f"{preset.title} has no chat model yet. Add one, and use its name in place of MODEL.")
            return "MODEL"
        if given is None and preset.sample_model:
            return preset.sample_model
        prompt = "A model or deployment to call first"
        return self._questions.answer("--model", given, prompt, _rules_of(ModelRoute, "name"))

    def _summarise(self, slug: str, owner: User, agent: str, provider: Provider) -> None:
        role = "owner and operator" if owner.is_operator else "owner"
        self.stderr.write(f"Created tenant {slug}, with agent {agent}, and {owner} as {role}.")
        self.stderr.write(f"Calls for any model go to {provider.url}.")
        if provider.preset.is_local:
            self.stderr.write(f"They are priced at zero. Models listed now: {len(provider.models)}.")
        if provider.needs_allowance:
            host, port = host_and_port(provider.url)
            self.stderr.write(f"Saved an address allowance for this tenant: {host}, port {port}.")
        self.stderr.write("")


def _rules_of(model: type[models.Model], name: str) -> Callable[[str], object]:
    """The check that saving would make, so that a person can be asked again before then."""
    field = model._meta.get_field(name)
    assert isinstance(field, models.Field)
    return lambda value: field.clean(value, None)


def _find_preset(answer: str) -> Preset:
    name = answer.lower().replace(" ", "")
    if name in ("anthropic", "gemini"):
        raise ValidationError(
            f"This release does not speak the {answer} API. Choose from: {', '.join(PRESETS)}."
        )
    if name not in PRESETS:
        raise ValidationError(f"There is no such provider. {suggestion(name, PRESETS)}")
    return PRESETS[name]


def _check_new_tenant(slug: str) -> None:
    _rules_of(Tenant, "slug")(slug)
    if Tenant.objects.filter(slug=slug).exists():
        raise ValidationError(
            f'The tenant "{slug}" is set up already, and stays as it is. Choose another name for a new one.\n'
            f"  A new agent key:     countersign key create --tenant {slug} --agent AGENT\n"
            "  A new sign-in link:  countersign sign-in-link --email EMAIL\n"
            f"  Another provider:    countersign export --tenant {slug}, then edit the file and apply it"
        )


def _check_owner(email: str) -> None:
    _rules_of(User, "email")(email)
    if User.objects.filter(email=email.lower(), is_active=False).exists():
        raise ValidationError("This account is deactivated, so it could not sign in.")


def _check_optional_key(key: str) -> None:
    if key:
        validate_credential(key)
