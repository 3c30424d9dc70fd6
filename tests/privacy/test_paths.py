"""The names of requests, from what was read of them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rbsample.operations.requests import Request, Route, names_of

UUID = "123e4567-e89b-12d3-a456-426614174000"
SOURCE = f"users posts v2 oauth2 sign_in reset admin keys checkout tenant SECRET9z bYwTfHnRmLpDcA {UUID}"


def names(path, route=None, mount="", request_id="", method="GET", show_secrets=False):
    request = Request(method, path, mount, path.removeprefix(mount), request_id, route)
    return names_of(request, SOURCE.split().__contains__, show_secrets)


def rails(**parameters):
    return Route(parameters=tuple(parameters.items()), action="orders#show")


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("", "/"),
        ("/checkout/", "/checkout/"),
        ("/users/7/posts/12.json", "/users/:id/posts/:id.json"),
        ("/v2/oauth2/sign_in.json", "/v2/oauth2/sign_in.json"),
        ("/users/jo-example/keys", "/users/:id/keys"),
        ("/users/admin@users.keys", "/users/:id"),
        ("/users/4111111111111111", "/users/:id"),
        ("/reset/onlyletters", "/reset/:id"),
        (f"/reset/{UUID}/SECRET9z/bYwTfHnRmLpDcA", "/reset/:id/:id/:id"),  # even though the source has them
        ("/checkout;jsessionid=secret", "/checkout"),
        ("/checkout?q=secret", "/checkout"),
    ],
)
def test_with_no_route_only_the_words_of_the_program_stay(path, shown):
    assert names(path)[:2] == (f"GET {shown}", f"GET {shown}")


@pytest.mark.parametrize(
    ("path", "route", "shown"),
    [
        ("/members/admin/tokens", rails(login="admin"), "/members/:login/tokens"),
        ("/v1/1/items/1.csv", rails(cart="1", id="1", format="csv"), "/v1/:cart/items/:id.:format"),
        ("/carts/long/items/id", rails(cart_id="long", id="id"), "/carts/:cart_id/items/:id"),
        ("/members/j%C3%B6%20x%0A", rails(name="jö x\\n"), "/members/:name"),
        ("/files/jo/cv.doc", rails(path="jo/cv.doc", format="json"), "/files/:path"),
        ("/orders/jo", rails(id="changed by the app"), "/orders/:id"),
        ("/orders/jo-example", rails(login="jo"), "/orders/:id"),
        ("/users/admin/jo", Route(parameters=(("login", "admin"),)), "/users/:login/:id"),
        ("/tenant/users/admin", Route("/users/:login"), "/tenant/users/:login"),
        ("/jo/users/admin/", Route("/users/:login"), "/:id/users/:login"),
        ("/", Route("/"), "/"),
        ("/hook/1234:AbC9xQ", Route("/hook/1234:AbC9xQ"), "/hook/:id"),
    ],
)  # fmt: skip
def test_with_a_route_no_parameter_stays(path, route, shown):
    assert names(path, route).detail == f"GET {shown}"


def test_what_is_before_a_mounted_app_is_no_part_of_its_route():
    assert names("/jo/orders/7", rails(id="7"), mount="/jo").detail == "GET /:id/orders/:id"


def test_a_client_chooses_no_method_action_or_id():
    route = Route(action="orders#jo@example.com")
    assert names("/x", route, method="SECRET", request_id="4111111111111111")[:2] == ("OTHER /:id",) * 2
    assert names("/checkout", request_id=UUID).detail == f"GET /checkout {UUID}"


def test_show_secrets_keeps_the_path_but_not_in_the_name():
    assert names("/users/jo?q=1", show_secrets=True)[:2] == ("GET /users/:id", "GET /users/jo")


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["zz", "/", "/users", ".", "-", "%2F", "%00", ".json", "7"]), max_size=8))
def test_no_value_survives(parts):
    value = "".join(parts)
    for route in (None, rails(id=value), rails(id=value[1:]), Route("/orders/*"), Route("/orders/:id")):
        assert "z" not in repr(names(f"/orders/{value}", route)[:2])
