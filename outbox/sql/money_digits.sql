-- This session has the database's `lc_monetary`.
UPDATE @schema@.deployment
SET money_digits = digits, money_locale = CASE digits WHEN 2 THEN 'C' ELSE current_setting('lc_monetary') END
FROM scale(0::money::numeric) AS digits WHERE money_digits <> digits
