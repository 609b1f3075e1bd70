"""What holds for the manual as a whole. Each page's own examples are run beside the tests of its topic."""

import re
import tomllib

import pytest

from tests.support.paths import ROOT
from tests.support.waiting import until

README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/**/*.md"))]


def links(page):
    for target, anchor in re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", page.read_text()):
        yield (page.parent / target).resolve() if target else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.quick
def test_every_link_leads_somewhere_and_every_page_is_linked():
    found = {link for page in PAGES for link in links(page)}
    assert [
        link for link in found if not link[0].exists() or (link[1] and link[1] not in anchors(link[0]))
    ] == []
    assert set(PAGES) - {target for target, _ in found} <= {README}


@pytest.mark.quick
def test_the_tests_and_targets_that_it_names_exist():
    manual = "\n".join(page.read_text() for page in PAGES)
    code = "\n".join(file.read_text() for file in [*ROOT.glob("tests/**/*.py"), *ROOT.glob("testing/*.py")])
    assert set(re.findall(r"`(test_\w+)`", manual)) - set(re.findall(r"def (test_\w+)", code)) == set()
    targets = set(re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    assert set(re.findall(r"(?:`|^)make (\w+)(?:`|  | ARGS)", manual, re.MULTILINE)) - targets == set()


def test_the_readme_configuration_keeps_a_cache(shop, kafka, redis_url):
    [example] = re.findall(r"```toml\n(.*?)```", README.read_text(), re.DOTALL)
    # The servers are shared, so the topics and keys get this test's own prefix.
    shop.document = tomllib.loads(example.replace("shop", shop.name).replace("order:", f"{shop.name}:order:"))
    shop.environment |= {
        "DATABASE_URL": shop.source,
        "KAFKA_BOOTSTRAP_SERVERS": kafka,
        "REDIS_URL": redis_url,
    }
    try:
        shop.cli("init")
        shop.start()
        shop.sql("INSERT INTO orders VALUES (1, 1, 'new', 1)")
        assert until(lambda: shop.cached(1))["status"] == "new"
        assert "cache" in shop.cli("status").stdout
        shop.cli("check")
    finally:
        shop.document["kafka"] = {"bootstrap.servers": kafka}
        shop.document["postgres"] = {"dsn": shop.source}
