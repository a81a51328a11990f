# Holds the small table in memory, and adds its country's name to each order that streams past.
BEGIN { FS = OFS = "," }
FILENAME ~ /countries/ { country[$1] = $2; next }
{ print $1, ($2 in country ? country[$2] : "unknown"), $3 }
