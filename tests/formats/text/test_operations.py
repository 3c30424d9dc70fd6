from rbsample.profile.analysis.selection import Selection
from tests.support.profiles import INDEX, QUERY, add, new_profile, operation, render, server, shop, tagged


def lines(profile, *selection, **options):
    text = render(tagged(profile), "operations", *selection, **options).decode()
    return [" ".join(line.split()) for line in text.splitlines()]


def test_names_then_the_slowest_instances():
    found = lines(server())
    assert found[1:25] == [
        "4 operations seen in 2 s",
        "",
        "seen total median longest Ruby DB I/O GVL GC operation",
        "1 1 s 1 s 1 s 10% - 90% - - ExportJob",
        "2 800 ms 400 ms 600 ms 50% 38% - - 12% orders#index",
        "1 200 ms 200 ms 200 ms 50% - - 50% - orders#show",
        "",
        "share total queries, calls and other waits",
        "75.0% 900 ms tcp 10.0.0.9:443",
        "ExportJob; app/models/order.rb:16, in net/http",
        f"25.0% 300 ms {QUERY}",
        "orders#index; app/models/order.rb:12, in ActiveRecord",
        "",
        "share total of operations' waits for the GVL",
        "100% 100 ms held by ExportJob, longest at app/models/order.rb:15",
        "",
        "id start duration slowest instances",
        "4 0.80 s 1 s ExportJob jid b4a577 at 22:13:20 UTC",
        "900 ms line app/models/order.rb:16, in net/http",
        "900 ms waits on tcp 10.0.0.9:443",
        "1 0.00 s 600 ms orders#index GET /orders at 22:13:20 UTC",
        "300 ms line app/models/order.rb:12, in ActiveRecord",
        f"300 ms query {QUERY}",
        "allocated about 120,000 objects",
    ]
    assert "sampled, not counted" in " ".join(found)
    assert lines(server(), Selection(blame=True)) == found


def test_one_slow_name_leaves_room_for_others():
    profile = new_profile()
    for name, samples in [("slow", 50)] * 20 + [("other", 5)]:
        with operation(profile, name, "detail"):
            add(profile, [INDEX], samples)
    instances = [line.split()[-5] for line in lines(profile) if "detail" in line]
    assert instances == ["slow"] * 9 + ["other"]
    assert "1 50 ms in 1 more name; --rows shows them" in lines(profile, rows=1)


def test_an_instance_that_was_cut_is_marked():
    assert any(line.startswith("4 0.80 s > 200 ms") for line in lines(server(), Selection(to_seconds=1)))


def test_a_profile_without_operations_says_so():
    assert lines(shop())[1].startswith("No request, job or test was seen.")
