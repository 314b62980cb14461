from decimal import Decimal

import genai_prices
import pytest

from gateway.llm.pricing import charge, rates_for
from gateway.llm.view import Tokens

OPENAI = "https://api.openai.com/v1"


@pytest.mark.parametrize("service_tier", [None, "priority"])
@pytest.mark.parametrize("uncached", [1_000, 271_700, 271_701, 900_000])
@pytest.mark.parametrize(
    ("url", "model"),
    [
        (OPENAI, "gpt-4o-mini"),
        (OPENAI, "gpt-5.6"),
        ("https://api.groq.com/openai/v1", "llama-3.3-70b-versatile"),
    ],
)
def test_cached_rates_give_the_catalogues_own_price(url, model, uncached, service_tier):
    usage = genai_prices.Usage(
        input_tokens=uncached + 300, cache_read_tokens=200, cache_write_tokens=100, output_tokens=50
    )
    context = service_tier and {"service_tier": service_tier}
    expected = genai_prices.calc_price(usage, model, provider_api_url=url, price_context=context).total_price
    rates = rates_for(None, url, model, uncached + 300, service_tier)
    assert charge(Tokens(uncached, 200, 100, 50), rates, estimated=False).cost_usd_nanos == expected * 10**9


def test_a_routes_own_price_wins_and_its_cache_rates_default_to_input():
    rates = rates_for({"input": Decimal("0.0375"), "output": Decimal(0)}, OPENAI, "gpt-4o-mini")
    usage = charge(Tokens(1, 1, 1, 1000), rates, estimated=False)
    assert (usage.cost_usd_nanos, usage.unpriced, rates.source) == (113, False, "route")


def test_an_unknown_model_is_unpriced_not_free():
    assert charge(Tokens(5, 0, 0, 5), rates_for(None, OPENAI, "home-made"), estimated=False).unpriced
