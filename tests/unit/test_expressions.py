import asyncio
import os
import signal

import pytest

from kubecourier.cel import expressions
from kubecourier.cel.child import EvaluatorUnavailable
from kubecourier.cel.expressions import Expression, ExpressionError

OBJECT = {
    "metadata": {"name": "web", "namespace": "shop", "labels": {"example.com/team": "a"}},
    "spec": {"replicas": 3, "ratio": 0.5, "ports": [{"port": 80}, {"port": 443}], "none": None},
    "data": {"password": "hunter2"},
}


@pytest.mark.parametrize(
    "source",
    [
        "type == 'MODIFIED' && type(object.spec.replicas) == int",
        "object.metadata.namespace == 'shop'",
        "object.spec.replicas > oldObject.spec.replicas",
        "object.spec.replicas == 3.0 && object.spec.ratio < 1",
        "object.spec.ports.exists(p, p.port == 443)",
        "object.metadata.labels['example.com/team'] == 'a'",
        "!has(object.status) && object.spec.none == null",
        "object.?status.?phase.orValue('New') == 'New'",
        "object.metadata.name.upperAscii().matches('^W.B$')",
        "quantity('1Gi').isGreaterThan(quantity('1G')) && quantity('9m').isLessThan(quantity('1'))",
        "quantity('1.5Gi') == quantity('1536Mi') && quantity('1e3').compareTo(quantity('1k')) == 0",
        "quantity('1E').add(1).sub(quantity('1E')).asInteger() == 1",
        "quantity('-0.1n') == quantity('-1n') && sign(quantity('-1n')) == -1",
        "quantity('250m').asApproximateFloat() == 0.25 && !quantity('250m').isInteger()",
        "isQuantity('+.5Ki') && !['', '1K', '1 Gi', '1GB', '1e'].exists(q, isQuantity(q))",
        "object.spec.ports.map(p, p.port).sort().reverse().slice(0, 1) == [443]",
        "math.greatest(object.spec.replicas, 2) == 3",
        "string(base64.decode(base64.encode(bytes(object.metadata.name)))) == 'web'",
        """toJson(object.spec.ports) == '[{"port":80},{"port":443}]'""",
        """toJson({'b': null, 'a': [true, 0.5, 'é']}) == '{"a":[true,0.5,"é"],"b":null}'""",
        "toJson(object.spec.none) + toJson(object.spec.replicas) + toJson(1u) == 'null31'",
        """toJson([b'a', duration('90s')]) == '["YQ==","90s"]'""",
        """toJson(timestamp(0)) == '"1970-01-01T00:00:00Z"'""",
        "cel.bind(n, object.spec.replicas, n * n == 9)",
        "timestamp('2030-01-01T00:00:00Z') - timestamp('2029-12-31T00:00:00Z') == duration('24h')",
    ],
)
def test_what_an_expression_can_say(source):
    old = {"spec": {"replicas": 2}}
    assert Expression(source).test("MODIFIED", OBJECT, old) is True
    assert Expression(f"!({source})").test("MODIFIED", OBJECT, old) is False


def test_no_previous_state_is_null():
    assert Expression("oldObject == null").test("ADDED", b"{}", None)


def test_a_huge_number_does_not_spoil_its_object():
    body = b'{"big": 100000000000000000000, "exact": 9007199254740993}'
    assert Expression("object.big > 1e19 && object.exact % 2 == 1").test("ADDED", body, None)


@pytest.mark.parametrize(
    ("source", "text"),
    [("'é ' + type", "é ADDED"), ("object.spec.replicas", "3"), ("1 < 2", "true"), ("''", "")],
)
def test_text(source, text):
    assert Expression(source).text("ADDED", OBJECT, None) == text


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("object.status.phase", "read the field 'status', which is not there"),
        ("object.metadata.labels['example.com/x']", "the field 'example.com/x'"),
        ("object.spec[object.data.password]", "read a field, which is not there"),
        ("oldObject.spec", "test oldObject != null"),
        ("object.spec.ports[2]", "past the end"),
        ("object.data.password > 1", "wrong type"),
        ("int(object.data.password)", "could not convert"),
        ("'a'.matches(object.data.password + '(')", "invalid regular expression"),
        ("timestamp(object.data.password)", ""),
        ("('%' + object.data.password).format([1])", ""),
        ("sign(quantity(object.data.password))", "test with isQuantity()"),
        ("object.data.isInteger()", "not a quantity"),
        ("quantity('1m').asInteger()", "use asApproximateFloat()"),
        ("toJson([object.data, 1.0 / 0.0])", "JSON cannot hold"),
        ("base64.decode(object.data.password + '!')", "not base64"),
        ("size(lists.range(900000).distinct())", "cut off"),
        ("object.data", "gave no"),
        ("object.?data", ""),
    ],
)
def test_a_failure_gives_its_cause_and_no_data(source, cause):
    for evaluate in (Expression(source).test, Expression(source).text):
        with pytest.raises(ExpressionError) as failure:
            evaluate("ADDED", OBJECT, None)
        assert cause in str(failure.value)
        assert "hunter2" not in str(failure.value)


def test_truthy_is_not_true():
    with pytest.raises(ExpressionError, match="gave no true or false"):
        Expression("object.spec.replicas").test("ADDED", OBJECT, None)


@pytest.mark.parametrize(
    ("source", "limit"),
    [
        ("'" + "a" * 4096 + "'", "longer than 4096"),
        ("(" * 1000 + "1" + ")" * 1000, "nests more than 32"),
        ("object" + ".a" * 1000, "nests more than 32"),
        ("[1]" + ".map(a, {a: a})" * 28, "cut off"),  # a type that doubles, before any object
        ("['aaaaaaaa']" + ".map(a, a+a+a+a+a+a+a+a)" * 12 + "[0].contains('b')", "cut off"),
        ("[[1]]" + ".map(a, a+a+a+a+a+a+a+a)" * 12 + "[0].size()", "cut off"),
        ("object.text.replace('x', object.text).size()", "cut off"),
        ("object.items.all(i, !object.text.matches('(x{1,30}){1,30}y'))", "cut off"),
        ("object.items.all(i, object.items.all(j, true))", "over 10,000 iterations"),
        ("object.text", "over 4096 characters"),
    ],
    ids=lambda value: value[:30],
)
def test_a_costly_expression_meets_a_limit_and_the_next_one_works(source, limit):
    with pytest.raises(ExpressionError, match=limit):
        Expression(source).text("ADDED", {"items": [0] * 200, "text": "x" * 200_000}, None)
    assert Expression("type").text("ADDED", {}, None) == "ADDED"


def test_the_largest_object_is_within_the_limits():
    body = {"items": [0] * 700_000}
    assert Expression("size(object.items) == size(oldObject.items)").test("MODIFIED", body, body)


@pytest.mark.parametrize("depth", [900, 1000, 9000])
def test_an_object_that_nests_deeply_can_still_be_judged(depth):
    body = b'{"b":1,"a":' * depth + b"1" + b"}" * depth
    assert Expression("object.a.a.b == 1").test("ADDED", body, None)


def test_a_killed_evaluator_costs_no_match():
    expression = Expression("type == 'ADDED'")
    assert expression.test("ADDED", {}, None)
    os.killpg(expressions.CHILD._process.pid, signal.SIGKILL)
    assert expression.test("ADDED", {}, None)


def test_an_evaluator_that_cannot_start_is_not_the_expressions_failure(monkeypatch, tmp_path):
    expression = Expression("type == 'ADDED'")
    expressions.CHILD._stop()
    monkeypatch.setattr("sys.executable", str(tmp_path / "missing"))
    with pytest.raises(EvaluatorUnavailable, match="cannot run the process"):
        expression.test("ADDED", {}, None)
    assert not issubclass(EvaluatorUnavailable, ExpressionError)


async def test_a_costly_expression_fails_no_other_of_its_batch():
    costly = "['aaaaaaaa']" + ".map(a, a+a+a+a+a+a+a+a)" * 12 + "[0].contains('b')"
    asked = [("object.n == 1", 1), ("object.n == 1", 2), (costly, 1), ("object.n > 1", 1)]
    for questions, expected in (
        (asked, [True, False, "", False]),
        (asked[:2] * 40, [True, False] * 40),
    ):
        requests = [
            expressions.request("bool", text, "ADDED", {"n": n}, None) for text, n in questions
        ]
        replies = await asyncio.gather(*map(expressions.CHILD.ask_soon, requests))
        assert [reply.value for reply in replies] == expected
