# Debian's asciidoctor, converting a made-up manual again and again.
require "asciidoctor"

section = <<~TEXT
  == Section %<number>d

  Some *strong* and _stressed_ text with `code`, a https://example.org[link] and a footnote:[Here].

  * one
  * two
  ** nested {attribute}

  [source,ruby]
  ----
  puts %<number>d
  ----

  |===
  | a | b
  | c | d
  |===

TEXT
manual = "= Manual\n:attribute: value\n:toc:\n\n" + Array.new(200) { |number| format(section, number: number) }.join

Asciidoctor.convert(manual, standalone: true)
puts "ready"
$stdout.flush
loop { Asciidoctor.convert(manual, standalone: true) }
