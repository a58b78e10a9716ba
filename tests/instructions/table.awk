# Makes one table of the counts in two files: the portable kernels' and then NEON's.
FNR == 1 { column++ }
$1 != "=" { total += $1; next }
{
  name = $0
  sub(/^= [0-9]+ /, "", name)
  if (column == 1) names[++rows] = name
  counts[name, column] = total / $2 / 1000
  total = 0
}
END {
  printf "%-44s %10s %10s %7s\n", "Thousands of instructions at 224 x 224", "portable", "neon", "ratio"
  for (row = 1; row <= rows; row++) {
    portable = counts[names[row], 1]
    neon = counts[names[row], 2]
    printf "%-44s %10.1f %10.1f %6.2fx\n", names[row], portable, neon, portable / neon
  }
}
