"""The delivery tests in which the router has a part. pytest runs those that are imported here."""

# ruff: noqa: F401

from tests.delivery.test_fission_trigger import (
    test_a_changed_target_takes_over_the_backlog,
    test_a_pod_enters_and_leaves_a_selector,
    test_an_alias_or_a_version_follows_a_colon,
    test_each_kind_arrives_as_fission_sends_it,
    test_one_request_at_a_time_unless_annotated,
    test_weights_share_out_objects_and_never_split_one,
)
from tests.delivery.test_request import (
    answered,
    client,
    test_a_dead_letter_at_once,
    test_a_functions_cookie_reaches_no_function,
    test_delivered_and_never_redirected,
    test_only_the_subject_lacks_the_body_of_a_huge_object,
    test_retry_after_is_honoured_and_the_signature_made_anew,
    test_tried_again_beyond_retry_for,
    test_tried_again_until_retry_for_and_then_a_dead_letter,
)
