" Indents as `relaylite fmt` does. It goes by the line before, so long dumps stay quick.

if exists('b:did_indent')
  finish
endif
let b:did_indent = 1

setlocal indentexpr=RelayIndent(v:lnum) indentkeys=0),0],0},!^F,o,O
let b:undo_indent = 'setlocal indentexpr< indentkeys<'

" A line without its strings, its comments and the space around it.
function! s:Code(lnum) abort
  let l:code = substitute(getline(a:lnum), '"[^"]*"', '""', 'g')
  return trim(substitute(l:code, '/\*.\{-}\%(\*/\|$\)\|\%(%[^ ,()]*\)\@40<!//.*', '', 'g'))
endfunction

function! s:IsInComment(lnum) abort
  let l:starts_here = getline(a:lnum) =~# '^/[/*]'
  let l:stack = map(synstack(a:lnum, 1), 'synIDattr(v:val, "name")')
  return !l:starts_here && match(l:stack, 'relay\%(Comment\|Metadata\)') >= 0
endfunction

function! s:Continues(code) abort
  return a:code =~# '^\%([-+*/<>]\|[<>=!]=\) '
endfunction

" The code of a line, or of the one that opened the bracket with which it starts.
function! s:Opening(lnum) abort
  let l:found = a:lnum
  if s:Code(a:lnum) =~# '^[])}]'
    let l:found = prevnonblank(a:lnum - 1)
    while l:found && indent(l:found) > indent(a:lnum)
      let l:found = prevnonblank(l:found - 1)
    endwhile
  endif
  return s:Code(l:found)
endfunction

function! RelayIndent(lnum) abort
  if s:IsInComment(a:lnum)
    return -1
  endif
  let l:previous = prevnonblank(a:lnum - 1)
  while l:previous && s:IsInComment(l:previous)
    let l:previous = prevnonblank(l:previous - 1)
  endwhile
  let [l:before, l:code] = [s:Code(l:previous), s:Code(a:lnum)]
  " Brackets that close at the start of a line have already moved that line.
  let l:rest = substitute(l:before, '^[])}]\+', '', '')
  let l:opened = len(substitute(l:rest, '[^[({]', '', 'g')) - len(substitute(l:rest, '[^])}]', '', 'g'))
  let l:steps = l:opened > 0 ? 1 : -(l:opened < 0) - s:Continues(s:Opening(l:previous))
  let l:steps += s:Continues(l:code) - (l:code =~# '^[])}]')
  return max([0, indent(l:previous) + l:steps * shiftwidth()])
endfunction
