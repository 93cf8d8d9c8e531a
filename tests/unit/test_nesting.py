import msgspec

from kubecourier.schemas.nesting import KEPT_LEVELS, decode_any_depth


def test_what_is_too_deep_for_this_python_loses_only_its_deepest_levels():
    deep = b'{"a":[' * 100_000 + b"]}" * 100_000
    document = b'{"text":"[{\\"\\\\","deep":' + deep + b',"after":[1]}'
    decoded = decode_any_depth(msgspec.json.decode, document)
    assert (decoded["text"], decoded["after"]) == ('[{"\\', [1])
    kept = msgspec.json.encode(decoded["deep"])
    assert kept.count(b"{") + kept.count(b"[") == KEPT_LEVELS - 1
