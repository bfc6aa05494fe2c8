// The built-in functions whose result depends on nothing but their arguments, and so on no other row or group.

const toPattern = (names: string): RegExp => new RegExp(`^(${names.trim().split(/\s+/).join('|')})$`);

/** Each name is a regular expression. `now` and `ago` have one value in a whole query. */
const SCALAR_FUNCTIONS = toPattern(String.raw`
  bool boolean date datetime decimal double dynamic guid int long real time timespan typeof
  to(bool|boolean|datetime|decimal|double|dynamic|guid|hex|int|long|lower|real|string|timespan|upper)
  case coalesce column_?ifexists gettype iff iif is(ascii|empty|finite|inf|nan|notempty|notnull|null|utf8) not(empty|null)?
  abs a?cos a?sin a?tan atan2 bin bin_at binary_\w+ ceiling cot degrees exp(2|10)? floor log(2|10)? max_of min_of pi pow
  radians range repeat round sign sqrt
  ago now datetime_\w+ dayof(week|month|year) endof(day|week|month|year) format_\w+ getmonth getyear hourofday
  make_(datetime|timespan) monthofyear startof(day|week|month|year) unixtime_\w+ week_?of_?year
  base64_\w+ countof extract(_all|_json|json)? has_(any_)?(index|ipv4\w*) hash(_\w+)? indexof(_regex)? parse_\w+ parse(json|url)
  replace(_regex|_strings?)? reverse split strcat(_array|_delim)? strcmp string_size strlen strrep substring translate
  trim(_start|_end)? url_\w+
  array_(concat|iff|iif|index_of|length|reverse|slice|sort_asc|sort_desc|split|sum) bag_(has_key|keys|merge|pack|pack_columns|remove_keys)
  dynamic_to_json pack(_all|_array)? set_(difference|has_element|intersect|union) zip
  geo_\w+ ipv[46]_\w+ series_(sum|stats_dynamic)
  dcount_hll hll_merge merge_tdigest percentiles?_(array_)?tdigest percentrank_tdigest rank_tdigest
  estimate_data_size ingestion_time
`);

const AGGREGATES = toPattern(String.raw`
  (avg|count|dcount|max|min|stdevp?|sum|variancep?|count_distinct|(take_)?any)(if)? arg_?(max|min) binary_all_(and|or|xor)
  hll(_if)? make_?(bag|list|set)(_if|_with_nulls)? percentiles?w?(_array)? tdigest(_merge)?
`);

/** Keywords that brackets may follow, which are no function calls. */
const KEYWORDS = toPattern(String.raw`
  and or as by on to with in between has_any has_all regex (has|contains|startswith|endswith|hasprefix|hassuffix)(_cs)?
`);

export function isRowWiseFunction(name: string): boolean {
  return SCALAR_FUNCTIONS.test(name) || AGGREGATES.test(name) || KEYWORDS.test(name);
}
