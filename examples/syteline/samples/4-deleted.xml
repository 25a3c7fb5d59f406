<?xml version="1.0" encoding="UTF-8"?>
<SyncSalesOrder xmlns="http://schema.infor.com/InforOAGIS/2" releaseID="9.2">
  <ApplicationArea>
    <Sender><LogicalID>lid://infor.syteline.north</LogicalID></Sender>
    <CreationDateTime>2026-05-05T14:00:00Z</CreationDateTime>
    <BODID>infor-nid:demo:NORTH::C000912:?SalesOrder&amp;verb=Sync</BODID>
  </ApplicationArea>
  <DataArea>
    <Sync>
      <TenantID>demo</TenantID>
      <AccountingEntityID>NORTH</AccountingEntityID>
      <ActionCriteria><ActionExpression actionCode="Delete"/></ActionCriteria>
    </Sync>
    <SalesOrder>
      <SalesOrderHeader>
        <DocumentID><ID variationID="4">C000912</ID></DocumentID>
      </SalesOrderHeader>
    </SalesOrder>
  </DataArea>
</SyncSalesOrder>
