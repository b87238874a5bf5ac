status=0
ls $1 | while read name; do
    if sh $1/$name; then echo "ok $name"; else echo "FAILED $name"; status=1; fi
done
exit $status
