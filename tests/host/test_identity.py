"""Roles, apps, containers and units, from the titles and cgroups that real software makes."""

import pytest

from rbsample.privacy.command_line import shown_command
from rbsample.sampling.host.identity import Identity, app_of, role_of
from rbsample.target.proc.placement import parse_placement

ID = "0123456789abcdef" * 4
UID = "5d7e0a4c-1b2f-4c3d-8e9f-0a1b2c3d4e5f"


@pytest.mark.parametrize(
    ("title", "folder", "role", "service"),
    [
        ("puma 6.4.2 (tcp://0.0.0.0:3000) [shop]", "/", "puma", "shop-puma"),
        ("puma: cluster worker 3: 812 [shop]", "/", "puma worker", "shop-puma"),
        (
            "puma: cluster worker 0: 9 [20300101120000]",
            "/www/shop/releases/20300101120000",
            "puma worker",
            "shop-puma",
        ),
        ("sidekiq 7.3.0 shop [2 of 10 busy]", "/", "sidekiq", "shop-sidekiq"),
        ("sidekiq 6.4.1  [0 of 5 busy]", "/srv/shop/current", "sidekiq", "shop-sidekiq"),
        ("unicorn worker[1] -c config/unicorn.rb", "/srv/shop", "unicorn worker", "shop-unicorn"),
        ("resque-2.6.0: Waiting for mail", "/srv/shop", "resque", "shop-resque"),
        (
            "solid-queue-worker(1.1.0): waiting for jobs in *",
            "/shop",
            "solid-queue worker",
            "shop-solid-queue",
        ),
        ("/usr/bin/ruby3.1 /usr/bin/bundle exec rake db:migrate", "/srv/shop", "rake", "shop-rake"),
        ("ruby bin/rails c", "/srv/shop/releases/7 (deleted)", "rails console", "shop-rails"),
        ("ruby -W0 lib/import.rb hunter2", "/srv/my shop{1}", "import", "my_shop_1-import"),
        ("ruby -e sleep hunter2", "/", "ruby", "ruby"),
    ],
)
def test_roles_and_services(title, folder, role, service):
    shown = shown_command([title])
    identity = Identity(role_of(shown), app_of(shown, folder), "", "", "")
    assert (identity.role, identity.service) == (role, service)


@pytest.mark.parametrize(
    ("pod", "unit", "app"),
    [
        ("shop-web-7c9d8b6f5d-x2x4z", "", "shop-web"),
        ("shop-0", "", "shop"),
        ("", "shop@2.service", "shop"),
        ("", "", "app"),
    ],
)
def test_a_folder_that_says_nothing_gives_way(pod, unit, app):
    assert app_of("puma 6.4.2 (tcp://0.0.0.0:3000) [app]", "/app", pod, unit) == app


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/system.slice/shop.service", ("", "", "shop.service")),
        ("/user.slice/user-1000.slice/user@1000.service/app.slice/shop.service", ("", "", "shop.service")),
        (f"/system.slice/docker-{ID}.scope", (ID, "", "")),
        (f"/docker/{ID}", (ID, "", "")),
        (f"/machine.slice/libpod-{ID}.scope/container", (ID, "", "")),
        (f"/kubepods/burstable/pod{UID}/{ID}", (ID, UID, "")),
        (
            f"/../../kubepods-burstable-pod{UID.replace('-', '_')}.slice/cri-containerd-{ID}.scope",
            (ID, UID, ""),
        ),
        ("/lxc.payload.shop/system.slice/web.service", ("shop", "", "web.service")),
        ("/", ("", "", "")),
    ],
)
def test_placements(path, expected):
    assert parse_placement(f"4:memory:/\n0::{path}\n") == expected
