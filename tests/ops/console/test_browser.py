"""The console in Chromium, beside a real worker."""

import json

import pytest
from playwright.sync_api import expect

from tests.streams.effects.rig import http_target
from tests.support.crm import Crm, Fault
from tests.support.waiting import until

MARKUP = '<img src=x onerror=alert(1)><b id="injected">{{7*7}}</b>'


@pytest.fixture
def crm():
    """Ask for it before `page`: Playwright keeps an event loop running on this thread."""
    with Crm() as served:
        yield served


def press_tab_until(page, name):
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent").strip().startswith(name):
            return
    raise AssertionError(f"the keyboard does not reach {name}")


def follow(page, name):
    press_tab_until(page, name)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_the_engineer_on_call_finds_a_parked_lane_and_drains_it_by_keyboard(shop, page):
    shop.document["types"]["order"]["link_key"] = "customer:{customer_id}" + MARKUP.replace(
        "{", "{{"
    ).replace("}", "}}")
    shop.report('ALTER TABLE order_view RENAME CONSTRAINT total_not_negative TO "<b id=injected>no</b>"')
    shop.init().start()
    console = shop.spawn("console", "--listen=0")
    shop.sql("INSERT INTO orders VALUES (1, 7, %s, -5), (2, 7, 'new', 1), (3, 8, 'new', 1)", MARKUP)
    until(lambda: shop.dead() and shop.held() == 2)

    def shows_as_text(text):
        expect(page.locator("main")).to_contain_text(text)
        assert page.locator("#injected, main img").count() == 0

    page.goto(console.url)
    expect(page.get_by_role("link", name="check_violation")).to_be_visible()
    shows_as_text("<b id=injected>no</b>")
    follow(page, "1 \N{MULTIPLICATION SIGN} check_violation")
    shows_as_text(f"customer:7{MARKUP}")
    page.get_by_role("link", name="Dead letter 1", exact=True).press("Enter")
    timeline = page.get_by_role("region", name="Timeline")
    expect(timeline.get_by_role("listitem").first).to_contain_text("<b id=injected>no</b>")
    expect(timeline.get_by_role("listitem").nth(1)).to_contain_text('order {"id":2}')
    shows_as_text(json.dumps(MARKUP))

    follow(page, 'order {"id":2}')
    expect(page.get_by_role("region", name="cache")).to_contain_text("The copy equals the source")
    expect(page.get_by_role("region", name="reporting")).to_contain_text(
        'stopped by an event of order {"id":1}'
    )
    shows_as_text(MARKUP)
    follow(page, "Open the lane")

    shop.report('ALTER TABLE order_view DROP CONSTRAINT "<b id=injected>no</b>"')
    follow(page, "Requeue…")
    shows_as_text("1 event waits behind them")
    assert shop.dead(), "a preview changes nothing"
    follow(page, "Requeue 1")
    shows_as_text("Requeued 1 dead letter.")
    shows_as_text("The lane has drained.")
    assert shop.reporting_is_equal()
    assert b"(console)" in shop.read(shop.config.admin_topic, 1)[0].value()
    follow(page, "Audit")
    expect(page.get_by_role("row").nth(1)).to_contain_text("(console) requeue", use_inner_text=True)


def test_pause_drift_jobs_and_an_uncertain_call(shop, crm, page):
    shop.document["targets"] = {
        "cache": shop.document["targets"]["cache"] | {"types": ["order"]},
        "crm": http_target(crm.url, "note"),
    }
    crm.hook = lambda _: Fault(drop="after")
    shop.init().start()
    console = shop.spawn("console", "--listen=0")
    shop.sql("INSERT INTO orders VALUES (1, 1, 'new', 1), (2, 2, 'new', 1)")
    shop.sql("""SELECT laneway.publish('note', '{"id": 1}')""")
    until(lambda: shop.cached(1) and shop.cached(2))

    page.goto(console.url)
    cache = page.get_by_role("region", name="cache")
    cache.get_by_role("button", name="Pause").click()
    expect(cache).to_contain_text("paused by")
    shop.sql("UPDATE orders SET total = 2")
    expect(cache.get_by_role("figure").first).to_contain_text("Lag 2 events")
    assert cache.locator("polyline").first.get_attribute("points").endswith("300.0,2.0")
    assert shop.cached(1)["total"] == 1
    cache.get_by_role("button", name="Resume").click()
    until(lambda: shop.cached(1)["total"] == shop.cached(2)["total"] == 2)

    page.get_by_role("link", name="uncertain").click()
    page.get_by_role("link", name="Dead letter 1", exact=True).click()
    assert page.get_by_role("link", name="Requeue…").count() == 0
    page.get_by_label("It took effect").check()
    page.get_by_label("Remote id").fill("r-1")
    page.get_by_role("button", name="Resolve…").click()
    page.get_by_role("button", name="Resolve", exact=True).click()
    expect(page.locator("main")).to_contain_text("The lane has drained.")
    assert shop.ledger("SELECT remote_id FROM laneway.links") == [("r-1",)]

    shop.redis.set(f"{shop.name}:order:2", '{"id": 2, "customer_id": 2, "status": "new", "total": 9}')
    page.get_by_role("link", name="Drift").click()
    page.get_by_role("button", name="Verify all").click()
    page.get_by_role("link", name='order {"id":2}').click()
    expect(cache).to_contain_text("The copy differs in total")
    page.get_by_role("button", name="Send it again").click()
    until(lambda: shop.cached(2)["total"] == 2)
    page.get_by_role("link", name="Jobs").click()
    job = page.get_by_role("region", name="backfill-")
    expect(job.get_by_role("progressbar")).to_have_attribute("value", "1.0")
    job.get_by_role("button", name="Acknowledge").click()
    expect(job).to_have_count(0)
