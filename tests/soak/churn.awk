# Judges lines of "CPU-SECONDS MEGABYTES", one for each round of equal work. The first quarter of the
# rounds warms up, and the last quarter is compared with the second.
{ seconds[NR] = $1; megabytes[NR] = $2 }

# Caches fill and are emptied, so it is the peaks that must not grow.
function peak(from, to,    i, most) {
  for (i = from; i <= to; ++i) if (megabytes[i] > most) most = megabytes[i]
  return most
}

# A busy host only ever slows a round, so this is the rate of the fastest fifth of the stretch.
function rate(from, to,    span, i, each, best) {
  span = int((to - from + 1) / 5)
  for (i = from; i + span - 1 <= to; ++i) {
    each = span / (seconds[i + span - 1] - seconds[i - 1])
    if (each > best) best = each
  }
  return best
}

END {
  quarter = int(NR / 4)
  if (quarter < 5) { print "churn: " NR " rounds are too few to judge"; exit 1 }
  early_peak = peak(quarter + 1, 2 * quarter); late_peak = peak(NR - quarter + 1, NR)
  early_rate = rate(quarter + 1, 2 * quarter); late_rate = rate(NR - quarter + 1, NR)
  printf "churn: %d rounds; %.0f MB beyond guest RAM, then %.0f MB; %.2f rounds a second, then %.2f\n",
    NR, early_peak, late_peak, early_rate, late_rate
  if (late_peak > early_peak + 16) { print "churn: memory grew by more than 16 MB"; failed = 1 }
  if (late_peak > 400) { print "churn: more than 400 MB beyond guest RAM"; failed = 1 }
  if (late_rate < 0.8 * early_rate) { print "churn: the rate fell by more than a fifth"; failed = 1 }
  exit failed
}
