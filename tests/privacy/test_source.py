"""Source code without its hard-coded credentials."""

import re

from rbsample.privacy.source import masked_lines

# What stands between « and » is to be masked.
SOURCE = r"""
API_KEY = "«hunter2»".freeze
db = connect(host: "db", password: '«it\'s»')
headers = { "Authorization" => "«Basic abc»" }
token = ENV.fetch("TOKEN", "«fallback»")
ENV["PGPASSWORD"] ||= %q«(hunter2)»
smtp.login("«jo»", "«hunter2»")
PIN = «1234»
Sequel.connect("postgres://jo:«pw@db/shop»")
`mysqldump --password «hunter2»`
Stripe.configure("«sk_live_abcdefghijkl»", "«Xk3fP9aQz7Lm2Bv8Rt»")
charge("«4111 1111 1111 1111»", to: "«jo@example.com»")
work # password: «hunter2»
SECRET =
  "«hunter2»" \
  "«hunter3»"
private_key = <<~PEM
  «hunter2»
PEM
config = <<~YAML
  host: db
  password: «hunter2»
YAML
load("-----BEGIN PRIVATE KEY-----
«abc»
-----END PRIVATE KEY-----")
static const char *secret = "«hunter2»";
<%= link_to "Orders", orders_path(token: "«hunter2»") %>
user = User.find(session["user_id"]) if params[:token]
key, value = pair.split("=", 2)
render "orders/show", status: 200, title: "#{@order["id"]} of #{Orders::Base64Encoder.new(@a)}"
"""


def test_credentials_go_and_the_code_stays():
    lines = SOURCE.replace("«", "").replace("»", "").split("\n")
    assert list(masked_lines(lines)) == re.sub("«.*?»", "(masked)", SOURCE).split("\n")
