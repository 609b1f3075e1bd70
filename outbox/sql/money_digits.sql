-- This session has the database's `lc_monetary`.
UPDATE @schema@.deployment SET money_digits = scale(0::money::numeric) WHERE money_digits <> scale(0::money::numeric)
