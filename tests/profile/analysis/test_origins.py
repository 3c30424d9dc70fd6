import pytest

from rbsample.profile.analysis.origins import source_of

GEMS = "/opt/ruby/lib/ruby/gems/3.4.0"


@pytest.mark.parametrize(
    ("path", "origin", "library", "short"),
    [
        (f"{GEMS}/gems/net-http-0.6.0/lib/net/http.rb", "gem", "net-http", "net-http-0.6.0/lib/net/http.rb"),
        (f"{GEMS}/gems/pg-1.6.0-x86_64-linux/lib/pg.rb", "gem", "pg", "pg-1.6.0-x86_64-linux/lib/pg.rb"),
        (f"{GEMS}/gems/http-2-1.0.2/lib/http/2.rb", "gem", "http-2", "http-2-1.0.2/lib/http/2.rb"),
        ("/app/bundler/gems/rails-0a1b2c3d4e5f/a/lib/x.rb", "gem", "rails", "rails-0a1b2c3d4e5f/a/lib/x.rb"),
        ("/usr/lib/ruby/vendor_ruby/rack/builder.rb", "gem", "rack", "rack/builder.rb"),
        ("/usr/lib/ruby/vendor_ruby/rubygems.rb", "stdlib", "rubygems", "rubygems.rb"),
        ("/usr/lib/ruby/3.1.0/set.rb", "stdlib", "set", "set.rb"),
        ("/opt/lib/ruby/4.0.0+1/json/common.rb", "stdlib", "json", "json/common.rb"),
        ("<internal:/usr/lib/ruby/3.1.0/rubygems/require.rb>", "stdlib", "rubygems", "rubygems/require.rb"),
        (f"{GEMS}/specifications/pg-1.6.gemspec", "stdlib", "rubygems", "specifications/pg-1.6.gemspec"),
        ("<internal:kernel>", "stdlib", "", "<internal:kernel>"),
        (
            f"(eval at {GEMS}/gems/tilt-2.6.0/lib/tilt.rb:4)",
            "gem",
            "tilt",
            "(eval at tilt-2.6.0/lib/tilt.rb:4)",
        ),
        ("/app/app/models/config/flag.rb", "app", "", "app/models/config/flag.rb"),
        ("/srv/shop/gems/billing/lib/invoice.rb", "app", "", "lib/invoice.rb"),
        ("/home/me/script.rb", "app", "", "/home/me/script.rb"),
        ("-e", "app", "", "-e"),
    ],
)
def test_source_of(path, origin, library, short):
    source = source_of(path)
    assert (source.origin.value, source.library, source.short_path) == (origin, library, short)
