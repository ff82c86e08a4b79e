# The command itself knows what may come next. It fails where that may be a file.
function __forerun_offers
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    set -l program (string replace -r '^~' $HOME -- $words[1])
    set -e words[1]
    $program --complete $words "$typed" 2>/dev/null
    or __fish_complete_path "$typed"
end
complete -c forerun -f -a '(__forerun_offers)'
