"""Why perf events were refused. No test may change the machine's perf_event_paranoid."""

from itertools import product

import pytest

from rbsample.native.capture.event_pool import explain_refusal


def explained(paranoid, is_root=True, has_sys_admin=False, has_seccomp=False):
    facts = {"is_root": is_root, "has_sys_admin": has_sys_admin, "has_seccomp": has_seccomp}
    return " ".join(explain_refusal("Permission denied", paranoid=paranoid, **facts))


@pytest.mark.parametrize("paranoid", [3, 4])
def test_above_two_root_in_a_container_needs_sys_admin(paranoid):
    assert "--cap-add SYS_ADMIN" in explained(paranoid, has_seccomp=True)
    assert "Use sudo" in explained(paranoid, is_root=False)
    assert "paranoid" not in explained(paranoid, has_sys_admin=True)


def test_at_two_perfmon_is_enough():
    assert "--cap-add PERFMON" in explained(2, has_seccomp=True)


def test_root_is_never_told_to_use_sudo():
    for paranoid, has_sys_admin, has_seccomp in product((None, -1, 2, 3, 4), (False, True), (False, True)):
        assert "sudo" not in explained(paranoid, True, has_sys_admin, has_seccomp)
