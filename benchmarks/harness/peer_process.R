# Run one R peer on the job in the current folder, by the rule of timing.py.
local({
  job <- jsonlite::read_json("job.json")
  for (name in names(job$tables)) {
    table <- read.csv(paste0(name, ".csv"), check.names = FALSE)
    for (column in names(job$tables[[name]])) {
      spec <- job$tables[[name]][[column]]
      levels <- unlist(spec$levels)
      table[[column]] <- factor(table[[column]], seq_along(levels) - 1, levels, ordered = spec$ordered)
    }
    assign(name, if (name == "Y") as.matrix(table) else table, globalenv())
  }
  run <- function(code) eval(parse(text = code), globalenv())
  clock <- function() if (job$cpu) sum(proc.time()[1:2]) else as.numeric(Sys.time())
  run(job$setup)
  if (!job$once) run(job$call)
  times <- c()
  while (!length(times) || (!job$once && sum(times) < job$seconds)) {
    start <- clock()
    assign("fit", run(job$call), globalenv())
    times <- c(times, clock() - start)
  }
  result <- list(seconds = jsonlite::unbox(min(times)), answer = as.numeric(run(job$answer)))
  jsonlite::write_json(result, "result.json", digits = NA, na = "null")
})
