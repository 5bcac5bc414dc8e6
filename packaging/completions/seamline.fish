function __seamline_complete
    set -l words (commandline --tokenize --current-process --cut-at-cursor)
    set -l typed (commandline --current-token)
    $words[1] complete $words[2..] "$typed" 2>/dev/null
end
complete --command seamline --arguments '(__seamline_complete)'
