import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.mcp.approvals.gate import ApprovalGate
from gateway.policy.findings import Findings
from tenants.policies.approval import Approval
from tenants.policies.reading import InvalidSpec, read_written
from tests.gateway.policy.callers import caller_under, policy

BASE = {"tools": ["shop__ref*"], "approvers": ["approver@example.com"]}
OVER_500 = {"argument": "refund.amount", "above": 500}


def gate(arguments, *when, tool="shop__refund", findings=None, **spec):
    caller = caller_under(policy("approval", **BASE, when=when, **spec))
    return ApprovalGate(caller, tool, arguments, Findings() if findings is None else findings)


def test_a_tool_is_matched_in_any_spelling_and_no_other_is():
    assert gate({}, tool=" SHOP__Refund").policies
    assert not gate({}, tool="shop__order").policies


@pytest.mark.parametrize(
    ("comparison", "parked"),
    [("above", [500.01]), ("at_least", ["500", 500.01]), ("below", [499]), ("at_most", [499, "500"])],
)
def test_each_comparison(comparison, parked):
    condition = {"argument": "amount", comparison: 500}
    assert [each for each in (499, "500", 500.01) if gate({"amount": each}, condition).policies] == parked


@pytest.mark.parametrize(
    "refund",
    [
        *({"amount": value} for value in (None, True, "1e3", " 5", "५", "", -900, [5], 1e999, float("nan"))),
        *({}, 5, [{"amount": 5}], {"Amount": 5}, {"amount": 5, "AMOUNT": 900}),
    ],
)
def test_a_missing_or_unreadable_amount_parks_the_call(refund):
    parked = gate({"refund": refund}, OVER_500)
    assert parked.policies
    assert parked.values == {}


def test_words_err_towards_asking():
    def parks(value, **comparison):
        return bool(gate({"to": value}, {"argument": "to", **comparison}).policies)

    values = ["prod", " PROD ", "test", True, 7, 7.0, None, ["test"]]
    assert [each for each in values if not parks(each, one_of=["prod*", "true", "7"])] == ["test"]
    assert [each for each in ("test", "Test", "prod", None) if not parks(each, not_one_of=["test"])] == [
        "test"
    ]


@pytest.mark.parametrize(
    ("listed", "passed", "parked"),
    [("true", [False, "False"], [True, 1, "yes", "on"]), ("7", [8, "-7", 0], ["7", "07", "+7", "7.0", True])],
)
def test_another_spelling_of_a_listed_flag_or_number_parks_the_call(listed, passed, parked):
    condition = {"argument": "a", "one_of": [listed]}
    assert [each for each in passed + parked if gate({"a": each}, condition).policies] == parked


def test_any_condition_parks_unless_all_must_and_only_amounts_are_recorded():
    live = {"argument": "mode", "one_of": ["live"]}
    large_test = {"refund": {"amount": 900}, "mode": "test"}
    assert gate(large_test, OVER_500, live).policies
    passed = gate(large_test, OVER_500, live, match="all")
    assert (passed.policies, passed.values) == ((), {"refund.amount": "900"})
    assert gate(large_test | {"mode": "live"}, OVER_500, live, match="all").policies
    assert gate({"mode": "test"}, OVER_500, live, match="all").policies


def test_observing_records_and_parks_nothing():
    findings = Findings()
    assert not gate({}, enforces=False, findings=findings).policies
    assert [(each.kind, each.action, each.tool) for each in findings] == [
        ("approval", "would_have_refused", "shop__refund")
    ]


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text("0159.-e "),
        lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["amount", "Amount", "x"]), inner),
        max_leaves=4,
    )
)
def test_only_a_plain_small_amount_passes(refund):
    if not gate({"refund": refund}, OVER_500).policies:
        assert "Amount" not in refund
        assert not isinstance(refund["amount"], bool)
        assert 0 <= float(refund["amount"]) <= 500


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"approvers": []}, "at least one member"),
        ({"approvers": ["a@example.com", "finance"]}, "item 2 is not one"),
        ({"approvers": ["*@example.com"]}, "item 1 is not one"),
        ({"tools": []}, "at least one tool"),
        ({"when": [{"argument": "a"}]}, "exactly one of"),
        ({"when": [{"argument": "a", "above": 1, "below": 2}]}, "exactly one of"),
        ({"when": [{"argument": "a", "abov": 1}]}, 'Did you mean "above"'),
        ({"when": [{"argument": "a", "above": -1}]}, "from 0"),
        ({"when": [{"argument": "a.", "above": 1}]}, "every dot"),
    ],
)
def test_a_wrong_spec_says_why(fields, said):
    with pytest.raises(InvalidSpec) as raised:
        read_written(Approval, BASE | fields)
    assert said in raised.value.messages[0]
