# Reads one architecture's `cuobjdump --dump-sass`. It fails if a kernel of a step uses local memory,
# which is where registers spill to, or lacks the instructions that make it fast.
# With -v wgmma=1 it also requires Hopper's product, and that the kernels which start early wait
# before they touch memory.
BEGIN {
  # Tensor cores, asynchronous copies and ldmatrix.
  needs["attention_kernel"] = "HMMA LDGSTS LDSM"
  needs["product_kernel"] = "[HI]MMA LDGSTS LDSM"
  needs["shrink_kernel"] = needs["expand_updates_kernel"] = "HMMA"
  # Attention over int8 pages.
  needs["ByteProducts"] = "IMMA"
  # Warpgroup products, the copy engine, and handing the loading warps' registers to the others.
  if (wgmma) needs["wgmma_kernel"] = "IGMMA UTMALDG USETMAXREG"
  # sincosf keeps a table in local memory for angles past 105,615.
  may_use_local = "begin_rows_kernel"
  # Beside 192 sums, a warpgroup keeps its place among the tiles there, outside its main loop.
  may_spill_between_tiles = "Pingpong.*EpilogueILi128ELi192"
  starts_early = "[0-9](attention|merge|store_kv|input|product|finish|wgmma)_kernel"
}

$1 == "Function" { kernel = $3; opcodes[kernel] = " " }

$1 ~ /^\/\*[0-9a-f]+\*\/$/ {
  opcode = $2 ~ /^@/ ? $3 : $2
  # A serialized main loop waits for every product; a pipelined one leaves a stage's in flight.
  if (opcode ~ /^WARPGROUP.DEPBAR/ && $0 ~ /gsb0, 0x1/) pipelined[kernel] = 1
  sub(/[.;].*/, "", opcode)
  if (opcode ~ /^(LDL|STL)$/ && opcodes[kernel] ~ / IGMMA /) spilled_after_product[kernel] = 1
  if (opcode == "IGMMA" && spilled_after_product[kernel]) fail(kernel " spills in its main loop")
  # CUTLASS's warps that multiply wait through those that load.
  if (wgmma && kernel ~ starts_early && kernel !~ /wgmma/ && opcodes[kernel] !~ / ACQBULK / &&
      opcode ~ /^(LDG|LD|STG|ST|REDG|EXIT)$/) fail(kernel " has " opcode " before it waits")
  if (!index(opcodes[kernel], " " opcode " ")) opcodes[kernel] = opcodes[kernel] opcode " "
}

function fail(message) {
  print architecture ": " message > "/dev/stderr"
  failed = 1
}

END {
  for (kernel in opcodes) {
    kernels++
    if (opcodes[kernel] ~ / (LDL|STL) / && kernel !~ may_use_local && kernel !~ may_spill_between_tiles)
      fail(kernel " uses local memory")
    if (wgmma && kernel ~ starts_early && opcodes[kernel] !~ / ACQBULK /) fail(kernel " never waits")
    if (opcodes[kernel] ~ / IGMMA / && !pipelined[kernel]) fail(kernel " has its wgmma serialized")
    for (name in needs) {
      if (!index(kernel, name)) continue
      found[name]++
      for (i = split(needs[name], wanted); i > 0; i--) {
        if (opcodes[kernel] !~ " " wanted[i] " ") fail(kernel " has no " wanted[i])
      }
      if (name == "product_kernel" && opcodes[kernel] ~ / IMMA /) integer_products++
    }
  }
  for (name in needs) if (!found[name]) fail("there is no " name)
  if (!integer_products) fail("no product multiplies int8 on the tensor cores")
  if (failed) exit 1
  print architecture ": " kernels " kernels, no spills in a main loop; " found["attention_kernel"] " attention and " \
    found["product_kernel"] " product kernels use tensor cores and asynchronous copies" \
    (wgmma ? "; " found["wgmma_kernel"] " use pipelined wgmma and the copy engine" : "")
}
