-- Format 2 has the same tables. Its records hold what a release of format 1 would misread.
SELECT 1;
