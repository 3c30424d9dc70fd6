"""The names of requests that no framework has named."""

import pytest

from rbsample.operations.frameworks.rack import folded_path, shown_path

UUID = "123e4567-e89b-12d3-a456-426614174000"


@pytest.mark.parametrize(
    ("path", "shown", "folded"),
    [
        ("", "/", "/"),
        ("/users/7/posts/12.json", "/users/7/posts/12.json", "/users/:id/posts/:id.json"),
        ("/v2/oauth2/feedback", "/v2/oauth2/feedback", "/v2/oauth2/feedback"),
        (f"/orders/{UUID}", f"/orders/{UUID}", "/orders/:id"),
        ("/commit/4011b13", "/commit/4011b13", "/commit/:id"),
        ("/posts/7-hello-world", "/posts/7-hello-world", "/posts/:id"),
        ("/users/ann%40example.org", "/users/ann%40example.org", "/users/:id"),
        ("/reset/9f86d081884c7d659a2feaa0c55ad015", "/reset/:token", "/reset/:id"),
        ("/invite/Xk3_fP9-aQz7Lm2_Bv8-Rt/edit", "/invite/:token/edit", "/invite/:id/edit"),
        ("/cart;jsessionid=secret", "/cart", "/cart"),
        ("/search?q=secret", "/search", "/search"),
    ],
)
def test_ids_are_folded_and_tokens_dropped(path, shown, folded):
    assert (shown_path(path), folded_path(shown_path(path))) == (shown, folded)
