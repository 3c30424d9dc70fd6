"""The smaller recognisers, each on its library where Debian has that."""

import pytest

from rbsample.profile.io.loading import load
from tests.operations.support import APPS
from tests.operations.test_recording import assert_holds_no_secret, record_command, slow_ones
from tests.support.tools import rbsample

WANTED = {
    "delayed_job": ("job", ["NewsJob", "Account.sweep", "Account#close", "MailJob"]),
    "graphql": ("request", ["GraphQL GetCartByID", "POST /graphql", "POST /graphql", "GraphQL InAScript"]),
    "action_cable": (
        "message",
        [f"ChatChannel#{it}" for it in ("subscribed", "speak", "speak", "unsubscribed")],
    ),
    "grpc": ("request", ["/shop.Cart/Add", "/shop.Cart/List"]),
    "stand-ins": ("job", ["ImageWorker", "OrdersConsumer", "OrdersConsumer", "Archive"]),
}


@pytest.mark.parametrize("library", WANTED)
def test_names(later_stack, library, tmp_path):
    command = later_stack.command("ruby", APPS / "others.rb", library)
    done = rbsample("record", "--raw-file", "run.raw", "-f", "run.svg", "--", *command, cwd=tmp_path)
    assert done.returncode == (library == "stand-ins"), done.stderr
    profile = load([tmp_path / "run.raw"])
    kind, names = WANTED[library]
    assert [(it.kind, it.name) for it in slow_ones(profile)] == [(kind, name) for name in names]
    assert not any(it.cut_off for it in slow_ones(profile))
    assert_holds_no_secret(tmp_path / "run.raw")


def test_rspecs_hooks_and_totals_by_file(stack, tmp_path):
    (tmp_path / "helper.rb").write_text("""\
    RSpec.configure { |config| config.before(:suite) { sleep 0.6 }; config.after(:suite) { sleep 0.1 } }
    RSpec.shared_examples("a list") { it("is ordered") { sleep 0.1 } }
    """)
    (tmp_path / "cart_spec.rb").write_text("""\
    RSpec.describe "Cart" do
      before(:context) { sleep 0.4 }
      after(:context) { sleep 0.1 }
      include_examples "a list"
    end
    """)
    (tmp_path / "user_spec.rb").write_text('RSpec.describe("User") { it("exists") { sleep 0.1 } }')
    profile = record_command(tmp_path, *stack.command("rspec", "-r./helper", "cart_spec.rb", "user_spec.rb"))
    assert [(it.name, it.detail) for it in slow_ones(profile)] == [
        ("before(:suite)", ""),
        ("Cart before(:context)", "./cart_spec.rb:1"),
        ("Cart is ordered", "./cart_spec.rb[1:1]"),
        ("Cart after(:context)", "./cart_spec.rb:1"),
        ("User exists", "./user_spec.rb:1"),
        ("after(:suite)", ""),
    ]
    text = rbsample("report", "-i", tmp_path / "run.raw", "-f", "operations").stdout
    files = text.partition("  spec file\n")[2].partition("\n\n")[0].splitlines()
    assert [line.split()[-1] for line in files] == ["./cart_spec.rb", "./user_spec.rb"]
    markdown = rbsample("report", "-i", tmp_path / "run.raw", "-f", "markdown", "-o", "-").stdout
    assert all(f"| `{name}` |" in markdown for name in ("before(:suite)", "Cart before(:context)"))
    assert "| `./cart_spec.rb` |" in markdown
